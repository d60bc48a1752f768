//! HTTP responses as the results of actions.

use kube::core::Status;

/// What became of a request.
#[derive(Clone, Debug)]
pub enum ActionResult {
    /// With the response's body.
    Success(Vec<u8>),
    /// With the server's message.
    NotFound(String),
    /// With the server's message.
    AlreadyExists(String),
    /// With the server's message, or the transport's.
    Failed(FailureKind, String),
}

/// Why a request failed. It is a metric label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum FailureKind {
    /// The object is not as we last saw it.
    Stale,
    /// A ResourceQuota refused it.
    OverQuota,
    /// Validation refused it.
    Invalid,
    /// Admission or authorization refused it.
    Refused,
    /// The server asked us to slow down.
    Throttled,
    /// It may have been applied, and may still be.
    Unknown,
}

/// Who refused a request, where only the message tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refuser {
    /// A webhook or an admission policy. These choose their own status code.
    Admission,
    /// A ResourceQuota.
    Quota,
    /// The authorizer.
    Authorizer,
}

/// Reads only the start of `message` and of its cause, so that no name or value that it quotes can mislead.
pub fn parse_refuser(message: &str) -> Option<Refuser> {
    // The subject is `pods` or `pods "name"`, and a name has no space.
    let cause = match message.split_once(" is forbidden: ") {
        Some((subject, cause)) if subject.split(' ').count() <= 2 => cause,
        _ => message,
    };
    let prefixes = [
        ("admission webhook \"", Refuser::Admission),
        ("ValidatingAdmissionPolicy '", Refuser::Admission),
        ("exceeded quota", Refuser::Quota),
        ("User \"", Refuser::Authorizer),
    ];
    prefixes.into_iter().find(|(prefix, _)| cause.starts_with(prefix)).map(|(_, refuser)| refuser)
}

/// Classifies a response by its status `code` and the reason in its `body`.
pub fn parse_response(code: u16, body: Vec<u8>) -> ActionResult {
    if (200..300).contains(&code) {
        return ActionResult::Success(body);
    }
    let status: Status = serde_json::from_slice(&body).unwrap_or_default();
    let message = match status.message.as_str() {
        "" => format!("HTTP {code}: {}", String::from_utf8_lossy(&body).trim()),
        message => message.to_owned(),
    };
    let has_causes = status.details.as_ref().is_some_and(|details| !details.causes.is_empty());
    let kind = match (code, parse_refuser(&message)) {
        (..500, Some(Refuser::Admission)) => FailureKind::Refused,
        // A 404 from a proxy in between has no reason, and says nothing about the object.
        (404, _) if status.reason == "NotFound" => return ActionResult::NotFound(message),
        (409, _) if status.is_already_exists() => return ActionResult::AlreadyExists(message),
        (409, _) => FailureKind::Stale,
        (422, _) if has_causes => FailureKind::Invalid,
        // A JSON Patch whose test fails names no cause.
        (422, _) => FailureKind::Stale,
        (429, _) => FailureKind::Throttled,
        (403, Some(Refuser::Quota)) => FailureKind::OverQuota,
        (400 | 402 | 403 | 405 | 413 | 415, _) => FailureKind::Refused,
        _ => FailureKind::Unknown,
    };
    ActionResult::Failed(kind, message)
}

impl ActionResult {
    /// The message, unless it is a success.
    pub fn get_error(&self) -> Option<&str> {
        match self {
            Self::Success(_) => None,
            Self::NotFound(message) | Self::AlreadyExists(message) | Self::Failed(_, message) => Some(message),
        }
    }
}
