//! How responses are classified, whatever names and values they quote.

use serde_json::json;
use tapp_planner::action::{ActionResult, parse_response};

#[test]
fn names_in_a_message_do_not_change_its_class() {
    let policy = "ValidatingAdmissionPolicy 'p' with binding 'b' denied request";
    let table = [
        (409, "AlreadyExists", r#"pods "access-denied-0" already exists"#.into(), "AlreadyExists"),
        (404, "NotFound", r#"pods "access-denied-0" not found"#.into(), "NotFound"),
        (409, "Conflict", r#"Operation cannot be fulfilled on pods "access-denied-0""#.into(), "Stale"),
        (
            422,
            "Invalid",
            r#"Pod "web-0" is invalid: labels: Invalid value: "x is forbidden: admission webhook "y" denied""#.into(),
            "Invalid",
        ),
        (403, "Forbidden", r#"pods "web-0" is forbidden: exceeded quota: q"#.into(), "OverQuota"),
        (
            403,
            "Forbidden",
            r#"pods "web-0" is forbidden: violates PodSecurity: container "exceeded quota""#.into(),
            "Refused",
        ),
        (403, "Forbidden", r#"admission webhook "w" denied the request: exceeded quota"#.into(), "Refused"),
        (409, "AlreadyExists", r#"admission webhook "w" denied the request: taken"#.into(), "Refused"),
        (404, "NotFound", r#"admission webhook "w" denied the request: no such secret"#.into(), "Refused"),
        (422, "Invalid", format!(r#"pods "web-0" is forbidden: {policy}"#), "Refused"),
        (500, "InternalError", r#"admission webhook "w" denied the request"#.into(), "Unknown"),
        (429, "TooManyRequests", "denied".into(), "Throttled"),
        (404, "", "a proxy's page".into(), "Unknown"),
    ];
    for (code, reason, message, expected) in table {
        let causes = if message.contains("is invalid") { json!([{ "field": "labels" }]) } else { json!([]) };
        let body = json!({ "code": code, "reason": reason, "message": message, "details": { "causes": causes } });
        let actual = match parse_response(code, body.to_string().into()) {
            ActionResult::Success(_) => "Success".into(),
            ActionResult::NotFound(_) => "NotFound".into(),
            ActionResult::AlreadyExists(_) => "AlreadyExists".into(),
            ActionResult::Failed(kind, _) => format!("{kind:?}"),
        };
        assert_eq!(actual, expected, "{message}");
    }
}
