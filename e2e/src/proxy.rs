//! Servers that stand between two programs of the lab and misbehave on purpose, and admission webhooks.

use crate::api::{free_port, use_ring};
use anyhow::Result;
use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::Request,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use std::{
    net::TcpListener,
    sync::{Arc, LazyLock},
    time::Duration,
};
use tokio::{runtime::Runtime, sync::Notify};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));

pub struct Seen<'a> {
    pub method: &'a str,
    /// With its query.
    pub path: &'a str,
    pub body: &'a str,
    pub authorization: Option<&'a str>,
}

pub enum Verdict {
    Pass,
    Delay(Duration),
    /// Answers with this status and header, and passes nothing on.
    Answer(u16, Option<(&'static str, &'static str)>),
    Hang,
    /// Passes the request on, and answers 504.
    DropReply,
    /// Answers 504, and passes the request on when notified. Then `landed` gets the upstream's status.
    Late {
        release: Arc<Notify>,
        landed: std::sync::mpsc::Sender<u16>,
    },
    /// Passes the request on, and holds the reply back until notified.
    HoldReply(Arc<Notify>),
}

/// Returns the proxy's URL.
pub fn serve(port: u16, upstream: &str, rule: impl Fn(&Seen) -> Verdict + Send + Sync + 'static) -> Result<String> {
    use_ring();
    let client = reqwest::Client::builder().no_proxy().danger_accept_invalid_certs(true).build()?;
    let (upstream, rule) = (upstream.to_owned(), Arc::new(rule));
    let handle = move |request: Request| async move {
        let (head, body) = request.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
        let path = head.uri.to_string();
        let authorization = head.headers.get("authorization").and_then(|value| value.to_str().ok());
        let verdict = rule(&Seen {
            method: head.method.as_str(),
            path: &path,
            body: &String::from_utf8_lossy(&body),
            authorization,
        });
        carry_out(verdict, client.request(head.method, format!("{upstream}{path}")).headers(head.headers).body(body))
            .await
    };
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind(("127.0.0.1", port)))?;
    RUNTIME.spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
    Ok(format!("http://127.0.0.1:{port}"))
}

async fn carry_out(verdict: Verdict, request: reqwest::RequestBuilder) -> Response {
    let answer = |code, header: Option<(&str, &str)>| {
        let response = header
            .into_iter()
            .fold(Response::builder().status(code), |response, (name, value)| response.header(name, value));
        response.body(Body::from("from the test proxy")).unwrap_or_default()
    };
    let pass = move |request: reqwest::RequestBuilder| async move {
        let Ok(reply) = request.send().await else { return answer(502, None) };
        (reply.status(), reply.headers().clone(), Body::from_stream(reply.bytes_stream())).into_response()
    };
    match verdict {
        Verdict::Pass => pass(request).await,
        Verdict::Delay(delay) => {
            tokio::time::sleep(delay).await;
            pass(request).await
        }
        Verdict::Answer(code, header) => answer(code, header),
        Verdict::Hang => std::future::pending().await,
        Verdict::DropReply => {
            pass(request).await;
            answer(504, None)
        }
        Verdict::Late { release, landed } => {
            tokio::spawn(async move {
                release.notified().await;
                _ = landed.send(pass(request).await.status().as_u16());
            });
            answer(504, None)
        }
        Verdict::HoldReply(release) => {
            let reply = pass(request).await;
            release.notified().await;
            reply
        }
    }
}

pub(crate) fn serve_registry_fronts() -> Result<()> {
    let registry = "http://127.0.0.1:5000";
    // containerd asks for a manifest by digest only when it lacks the image.
    serve(5001, registry, |seen| {
        if seen.path.contains("/manifests/sha256") { Verdict::Delay(Duration::from_secs(10)) } else { Verdict::Pass }
    })?;
    let expected = format!("Basic {}", BASE64_STANDARD.encode("lab:secret"));
    let challenge = Some(("www-authenticate", "Basic realm=\"lab\""));
    serve(5002, registry, move |seen| {
        if seen.authorization == Some(&expected) { Verdict::Pass } else { Verdict::Answer(401, challenge) }
    })
    .map(drop)
}

pub enum Admission {
    /// JSON Patch operations, perhaps none.
    Allow(Vec<Value>),
    Deny(String),
    Hang,
}

/// Returns the webhook's `clientConfig`. `review` gets each admission request.
pub fn serve_webhook(review: impl Fn(&Value) -> Admission + Send + Sync + 'static) -> Result<Value> {
    use_ring();
    let review = Arc::new(review);
    let handle = move |Json(asked): Json<Value>| async move {
        let mut response = match review(&asked["request"]) {
            Admission::Allow(patch) => {
                json!({ "allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(json!(patch).to_string()) })
            }
            Admission::Deny(why) => json!({ "allowed": false, "status": { "message": why } }),
            Admission::Hang => std::future::pending().await,
        };
        response["uid"] = asked["request"]["uid"].clone();
        Json(json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response }))
    };
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let tls = axum_server::tls_rustls::RustlsConfig::from_pem(
        certified.cert.pem().into(),
        certified.signing_key.serialize_pem().into(),
    );
    let (tls, port) = (RUNTIME.block_on(tls)?, free_port()?);
    let listener = TcpListener::bind(("127.0.0.1", port))?;
    listener.set_nonblocking(true)?;
    RUNTIME.spawn(async {
        axum_server::from_tcp_rustls(listener, tls)?.serve(Router::new().fallback(handle).into_make_service()).await
    });
    Ok(json!({ "url": format!("https://127.0.0.1:{port}"), "caBundle": BASE64_STANDARD.encode(certified.cert.pem()) }))
}
