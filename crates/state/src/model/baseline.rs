//! A pod's containers compared with its baseline: their state before the first image patch of an update.

use super::{
    managed_metadata::BaselineContainer,
    pod::{Container, ContainerError, ContainerErrorKind, Pod},
};

impl BaselineContainer {
    /// Whether `container` is still the one that a patch was to replace.
    fn is_unreplaced(&self, container: &Container) -> bool {
        container.id() == self.container_id || self.superseded.as_deref() == Some(container.id())
    }
}

impl Pod {
    /// The containers whose image is not the baseline's, each with its baseline.
    pub fn list_patched_containers(&self) -> impl Iterator<Item = (&Container, &BaselineContainer)> {
        let baselines = self.managed.baseline.iter().flat_map(|baseline| &baseline.containers);
        baselines.filter_map(|(name, baseline)| {
            let container = self.container(name)?;
            (container.image != baseline.image).then_some((container, baseline))
        })
    }

    /// How many restarts are not crashes of what the pod runs now.
    pub fn count_planned_restarts(&self) -> u32 {
        match self.managed.baseline.as_deref().map(|baseline| (baseline.patches, baseline.restarts)) {
            Some((1, Some(before))) => {
                self.restarts.min(before.saturating_add(self.list_patched_containers().count() as u32))
            }
            // After a second patch, a container that runs the first one's image has one more restart to come, for
            // which its group must not be recreated. An alias looks the same, so the end of settling corrects the count.
            Some((2.., _)) if self.managed.settling_since.is_some() => {
                let pending =
                    self.list_patched_containers().filter(|(container, _)| container.names_spec_image() == Some(false));
                self.restarts.saturating_add(pending.count() as u32)
            }
            _ => self.restarts,
        }
    }

    /// Whether a patched container exited permanently before the kubelet replaced it, so that it never gets its image.
    pub fn has_unapplied_image(&self) -> bool {
        self.list_patched_containers()
            .any(|(container, baseline)| container.has_exited_permanently() && baseline.is_unreplaced(container))
    }

    /// A patched container that the kubelet waits to replace. After a failed pull, status often shows only this.
    pub fn find_container_in_backoff(&self) -> Option<&Container> {
        if self.observed == Some(false) {
            return None;
        }
        self.list_patched_containers()
            .find(|(container, baseline)| container.get_error().is_some() && baseline.is_unreplaced(container))
            .map(|(container, _)| container)
    }

    /// The first container error, leaving out those of an image that has been replaced.
    pub fn find_container_error(&self) -> Option<(&Container, &ContainerError)> {
        if self.observed == Some(false) {
            return None;
        }
        self.containers.iter().find_map(|container| {
            let error = container.get_error()?;
            let baseline = self.managed.baseline.as_ref().and_then(|baseline| baseline.containers.get(&container.name));
            let is_outdated = baseline.is_some_and(|baseline| match error.kind {
                ContainerErrorKind::Exit | ContainerErrorKind::CrashLoop => baseline.is_unreplaced(container),
                ContainerErrorKind::Pull | ContainerErrorKind::PullBackOff => {
                    error.detail.contains('"') && !error.detail.contains(&format!("{}\"", container.image))
                }
                ContainerErrorKind::Config => false,
            });
            (!is_outdated).then_some((container, error))
        })
    }
}
