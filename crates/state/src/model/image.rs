//! Image references, split leniently: the runtime judges whether one is valid.

/// An image reference, as written.
#[derive(Clone, Copy, Debug)]
pub struct Image<'a> {
    /// With its registry, if it names one.
    pub repository: &'a str,
    /// None if it has none, though `latest` may be implied.
    pub tag: Option<&'a str>,
    /// With its algorithm, as in `sha256:…`.
    pub digest: Option<&'a str>,
}

impl<'a> Image<'a> {
    /// Also reads a container status's `imageID`, which may start with a scheme.
    pub fn parse(text: &'a str) -> Self {
        let text = text.split_once("://").map_or(text, |(_, rest)| rest);
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        match name.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => Image { repository, tag: Some(tag), digest },
            _ => Image { repository: name, tag: None, digest },
        }
    }

    /// Whether both name one repository, however they spell Docker Hub.
    pub fn same_repository(&self, other: &Image) -> bool {
        self.short_repository() == other.short_repository()
    }

    /// Whether both are spellings of one reference, as `nginx` and `docker.io/library/nginx:latest` are.
    pub fn same(&self, other: &Image) -> bool {
        self.same_repository(other) && self.effective_tag() == other.effective_tag() && self.digest == other.digest
    }

    /// Whether Kubernetes defaults this image's pull policy to `Always`.
    pub fn implies_always(&self) -> bool {
        self.effective_tag() == Some("latest")
    }

    fn effective_tag(&self) -> Option<&str> {
        self.tag.or(self.digest.is_none().then_some("latest"))
    }

    fn short_repository(&self) -> &str {
        let hub = ["docker.io/", "index.docker.io/"].iter().find_map(|host| self.repository.strip_prefix(host));
        let path = hub.unwrap_or(self.repository);
        path.strip_prefix("library/").filter(|name| !name.contains('/')).unwrap_or(path)
    }
}

/// Whether `a` and `b` are spellings of one reference.
pub fn is_same_image(a: &str, b: &str) -> bool {
    a == b || Image::parse(a).same(&Image::parse(b))
}
