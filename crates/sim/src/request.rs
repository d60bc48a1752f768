//! A request of the controller, as the server and the checker read it.

use http::{Method, header::CONTENT_TYPE};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub method: Method,
    /// With its query.
    pub path: String,
    pub is_json_patch: bool,
    pub body: String,
}

impl From<tapp_planner::action::Request> for Request {
    fn from(request: tapp_planner::action::Request) -> Request {
        let (head, body) = request.expect("every name is valid in a URL").into_parts();
        Request {
            method: head.method,
            path: head.uri.to_string(),
            is_json_patch: head.headers.get(CONTENT_TYPE).is_some_and(|value| value == "application/json-patch+json"),
            body: String::from_utf8(body).expect("JSON is UTF-8"),
        }
    }
}
