//! The command line.

use anyhow::{Context, Result, bail};
use clap::{ArgAction, ArgMatches, Command, Parser, ValueEnum};
use serde_json::Value;
use std::{
    net::SocketAddr,
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
    time::Duration,
};
use tapp_client::clock::duration;
use tapp_planner::spec::{Settings, is_label_key, is_label_value};
use tapp_state::model::{quantity::Quantity, template::entry};

/// Updates the pods of TApps in place.
#[derive(Parser)]
#[command(name = "tapp-controller", version, args_override_self = true)]
pub struct Args {
    /// The cluster to use [default: KUBECONFIG, ~/.kube/config, or the pod's own identity]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The API server's address, overriding the kubeconfig's
    #[arg(long, value_name = "URL")]
    master: Option<String>,
    /// Manage the TApps of this namespace only
    #[arg(long, value_name = "NAMESPACE")]
    pub watch_namespace: Option<String>,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:8080")]
    pub metrics_address: SocketAddr,
    /// Print the CustomResourceDefinition and exit
    #[arg(long)]
    pub print_crd: bool,
    /// Install or upgrade the CustomResourceDefinition at start
    #[arg(long, default_value_t = false, action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    pub create_crd: bool,
    /// Keep finished pods until the whole TApp has finished; false deletes each at once
    #[arg(long, default_value_t = true, action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    delete_pod_after_app_finish: bool,

    /// Act only while holding a Lease, so that several replicas can run
    #[arg(long, default_value_t = true, action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    pub leader_elect: bool,
    /// The namespace of the Lease [default: the controller's own]
    #[arg(long, value_name = "NAMESPACE")]
    pub leader_elect_namespace: Option<String>,
    /// How long others wait for a silent leader
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = duration)]
    pub leader_elect_lease_duration: Duration,
    /// How long a leader goes on without renewing
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    pub leader_elect_renew_deadline: Duration,
    /// The time between renewals
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration)]
    pub leader_elect_retry_period: Duration,

    /// The most requests in flight at once
    #[arg(long, value_name = "N", default_value = "24")]
    pub max_requests_in_flight: NonZeroUsize,
    /// The most TApps with requests in flight at once [default: no limit]
    #[arg(long, value_name = "N")]
    pub worker: Option<NonZeroUsize>,
    /// The most requests a second
    #[arg(long, value_name = "N", default_value = "2000", value_parser = interval)]
    pub kube_api_qps: Duration,
    /// The most requests in a burst
    #[arg(long, value_name = "N", default_value = "2500")]
    pub kube_api_burst: NonZeroU32,

    /// More labels for pre-pull pods
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = label)]
    pre_pull_labels: Vec<(String, String)>,
    /// Resources of a pre-pull container [default: requests.cpu=1m,requests.memory=16Mi,limits.cpu=100m,limits.memory=32Mi]
    #[arg(long, value_name = "NAME=QUANTITY,...", value_delimiter = ',', value_parser = resource)]
    pre_pull_resources: Vec<(String, String, String)>,

    #[arg(long, value_enum, default_value_t = LogFormat::Text)]
    pub log_format: LogFormat,
    /// Also log reads, dry runs and status writes
    #[arg(long)]
    pub log_debug: bool,

    #[command(flatten)]
    pub go_only: GoOnly,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl Args {
    pub async fn cluster_config(&self) -> Result<kube::Config> {
        let loaded = tapp_client::load_config(self.kubeconfig.as_deref(), None).await;
        let Some(master) = self.master.as_ref().filter(|master| !master.is_empty()) else { return loaded };
        let url = if master.contains("://") { master.clone() } else { format!("https://{master}") };
        let cluster_url = url.parse().with_context(|| format!("--master {master:?} is not a URL"))?;
        match loaded {
            Ok(mut config) => {
                config.cluster_url = cluster_url;
                Ok(config)
            }
            Err(_) if self.kubeconfig.is_none() => Ok(kube::Config::new(cluster_url)),
            Err(error) => Err(error),
        }
    }

    pub fn settings(&self) -> Settings {
        let mut settings = Settings {
            keep_finished_pods: self.delete_pod_after_app_finish,
            pre_pull_labels: self.pre_pull_labels.iter().cloned().collect(),
            ..Settings::default()
        };
        if !self.pre_pull_resources.is_empty() {
            settings.pre_pull_resources = Value::Null;
        }
        for (section, name, quantity) in &self.pre_pull_resources {
            *entry(&mut settings.pre_pull_resources, &[section, name]) = quantity.as_str().into();
        }
        settings
    }
}

fn interval(per_second: &str) -> Result<Duration> {
    let interval = Duration::try_from_secs_f64(1.0 / per_second.parse::<f64>()?);
    interval.ok().filter(|interval| !interval.is_zero()).context("must be a positive number")
}

fn label(text: &str) -> Result<(String, String)> {
    match text.split_once('=') {
        Some((key, value)) if is_label_key(key) && is_label_value(value) => Ok((key.into(), value.into())),
        _ => bail!("expected a label such as team=platform"),
    }
}

fn resource(text: &str) -> Result<(String, String, String)> {
    match text.split_once('=').and_then(|(name, quantity)| Some((name.split_once('.')?, quantity))) {
        Some(((section @ ("requests" | "limits"), name), quantity)) if Quantity::parse(quantity).is_some() => {
            Ok((section.into(), name.into(), quantity.into()))
        }
        _ => bail!("expected a resource such as requests.cpu=10m"),
    }
}

/// The Go controller's flags for its webhook, its lock kind and its logging, which existing deployments pass.
pub struct GoOnly(Vec<&'static str>);

const GO_ONLY: [&str; 21] = [
    "register-admission",
    "listen-address",
    "namespace",
    "tlsCAFile",
    "tlsCertFile",
    "tlsKeyFile",
    "leader-elect-resource-lock",
    "v",
    "vmodule",
    "logtostderr",
    "alsologtostderr",
    "stderrthreshold",
    "add-dir-header",
    "skip-headers",
    "skip-log-headers",
    "log-backtrace-at",
    "log-dir",
    "log-file",
    "log-file-max-size",
    "log-flush-frequency",
    "one-output",
];

impl GoOnly {
    pub fn given(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| format!("--{}", self.0.join(", --")))
    }
}

impl clap::Args for GoOnly {
    fn augment_args(command: Command) -> Command {
        command.args(GO_ONLY.map(|name| {
            let flag = clap::Arg::new(name).long(name).hide(true).num_args(0..=1).default_missing_value("true");
            let underscored = Some(name.replace('-', "_")).filter(|alias| alias != name);
            flag.short((name == "v").then_some('v')).aliases(underscored)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for GoOnly {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(GoOnly(GO_ONLY.into_iter().filter(|name| matches.contains_id(name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Args, clap::Error> {
        Args::try_parse_from(["tapp-controller"].into_iter().chain(line.split_whitespace()))
    }

    #[test]
    fn go_command_lines_are_accepted() {
        let args = parse("--v 3 --register-admission true --log_dir=/logs --logtostderr --leader-elect=false --worker=5 --kube-api-qps=0.5").unwrap();
        assert_eq!(args.go_only.given().unwrap(), "--register-admission, --v, --logtostderr, --log-dir");
        assert!(!args.leader_elect && !args.create_crd);
        assert_eq!(args.kube_api_qps, Duration::from_secs(2));
        assert_eq!(parse("--leader-elect-lease-duration=1m30s").unwrap().leader_elect_lease_duration.as_secs(), 90);
        assert!(parse("--create-crd").unwrap().create_crd);
        assert!(!parse("--delete-pod-after-app-finish=false").unwrap().settings().keep_finished_pods);
    }

    #[test]
    fn bad_values_are_refused() {
        for line in [
            "--kube-api-qps=0",
            "--worker=0",
            "--pre-pull-labels=a",
            "--pre-pull-resources=cpu=1",
            "--pre-pull-resources=limits.cpu=x",
        ] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
