//! Names that users and other programs see. Stored objects carry them, so they never change.

pub const GROUP: &str = "apps.tkestack.io";
pub const API_VERSION: &str = "apps.tkestack.io/v1";
pub const KIND: &str = "TApp";
pub const CRD: &str = "tapps.apps.tkestack.io";
/// The name under which `spec.template` is known.
pub const DEFAULT_TEMPLATE: &str = "default";
/// The readiness gate that takes a pod out of service.
pub const GATE: &str = "tkestack.io/InPlaceUpdate";

pub mod label {
    pub const INSTANCE: &str = "tapp_instance_key";
    pub const NAME: &str = "tapp.tkestack.io/name";
    pub const TEMPLATE_HASH: &str = "tapp.tkestack.io/template-hash";
    pub const ROLE: &str = "tapp.tkestack.io/role";
    pub const MEMBER_INDEX: &str = "tapp.tkestack.io/member-index";
    pub const GROUP_SIZE: &str = "tapp.tkestack.io/group-size";
    pub const PRE_PULL: &str = "tapp.tkestack.io/pre-pull";
    pub const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
    pub const POD_INDEX: &str = "apps.kubernetes.io/pod-index";
    /// Written by the Go controller, on pods and (in v1.0) into templates.
    pub const GO_HASHES: [&str; 2] = ["tapp_template_hash_key", "tapp_uniq_hash_key"];
}

pub mod annotation {
    pub const SEQUENCE: &str = "tapp.tkestack.io/sequence";
    pub const BASELINE: &str = "tapp.tkestack.io/baseline";
    pub const RESIZE: &str = "tapp.tkestack.io/resize";
    pub const PLANNED_RESTARTS: &str = "tapp.tkestack.io/planned-restarts";
    pub const SETTLING_SINCE: &str = "tapp.tkestack.io/settling-since";
    /// On a claim: the UID of the last TApp whose pod had it.
    pub const USED_BY: &str = "tapp.tkestack.io/used-by";
    /// On a pod: the names of the claim templates that it was created with.
    pub const CLAIM_TEMPLATES: &str = "tapp.tkestack.io/claim-templates";
    /// On a pod that an earlier controller left with other claims: the names of those that its next pod gets.
    pub const DEFERRED_CLAIM_TEMPLATES: &str = "tapp.tkestack.io/deferred-claim-templates";
    /// On a claim: `mounted`, `unmounted` or `detached`, by the last pod of its name.
    pub const LAST_USE: &str = "tapp.tkestack.io/last-use";
    /// On a claim whose use differs from the current revision's: what its instance last served on.
    pub const LAST_TEMPLATE: &str = "tapp.tkestack.io/last-template";
    /// On a claim that an earlier controller left a pod on: the claim template that gave it, which the spec lacks.
    pub const FORMER_CLAIM_TEMPLATE: &str = "tapp.tkestack.io/former-claim-template";
    /// On a revision of format 1: the claim templates that its data lacks, as JSON.
    pub const MIGRATED_CLAIM_TEMPLATES: &str = "tapp.tkestack.io/migrated-claim-templates";
    /// On a revision that has been `status.currentRevision`: `true`, or `revoked` if it then failed in its bake.
    pub const STABLE: &str = "tapp.tkestack.io/stable";
    /// On a revision: when it last became `status.currentRevision`.
    pub const COMPLETED_AT: &str = "tapp.tkestack.io/completed-at";
    /// On a revision whose rollout has failed: its number at the time. Applying it again renumbers it.
    pub const FAILED: &str = "tapp.tkestack.io/failed";
    pub const HOLD: &str = "tapp.tkestack.io/hold";
    pub const RESTART: &str = "tapp.tkestack.io/restart";
    pub const RECREATED_AT: &str = "tapp.tkestack.io/recreatedAt";
    pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
    /// Galaxy rewrites this on the live pod.
    pub const PORT_MAPPING: &str = "tkestack.io/portmapping";
}

pub mod env {
    pub const LEADER_ADDRESS: &str = "TAPP_LEADER_ADDRESS";
    pub const GROUP_SIZE: &str = "TAPP_GROUP_SIZE";
    pub const MEMBER_INDEX: &str = "TAPP_MEMBER_INDEX";
}
