//! A client that sends requests to every pod it believes Ready. Like a real load balancer, it learns late.

use crate::{
    api::http_client,
    observer::{Observer, is_ready, name},
};
use anyhow::Result;
use serde_json::Value;
use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread::JoinHandle,
    time::{Duration, Instant},
};

pub const LAG: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(50);
const LONGEST_RUN: Duration = Duration::from_mins(15);

pub struct Load {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Tally>,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub sent: usize,
    pub failures: Vec<String>,
}

pub fn by_ip(pod: &Value) -> String {
    format!("http://{}/", pod["status"]["podIP"].as_str().unwrap_or("127.0.0.1:1"))
}

impl Load {
    pub fn start(observer: &Observer, url: impl Fn(&Value) -> String + Send + 'static) -> Result<Load> {
        let client = http_client().timeout(Duration::from_secs(10)).pool_max_idle_per_host(0).build()?;
        let (observer, (stop, stopped), began) = (observer.clone(), mpsc::channel(), Instant::now());
        let thread = std::thread::spawn(move || {
            let mut tally = Tally::default();
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) && began.elapsed() < LONGEST_RUN {
                for pod in observer.pods_at(Instant::now() - LAG).values().filter(|pod| is_ready(pod)) {
                    tally.sent += 1;
                    let answer = client.get(url(pod)).send().and_then(|response| response.error_for_status()?.text());
                    tally.failures.extend(
                        answer.err().map(|error| format!("{} after {:.1?}: {error}", name(pod), began.elapsed())),
                    );
                }
            }
            tally
        });
        Ok(Load { stop, thread })
    }

    pub fn finish(self) -> Tally {
        drop(self.stop);
        self.thread.join().expect("the load thread does not panic")
    }
}
