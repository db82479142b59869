//! `tools/receiver`: a server that checks and keeps pushed profiles.

use serde_json::Value;

use super::{Job, Sandbox, tool, wait_until};

pub struct Receiver<'a> {
    sandbox: &'a Sandbox,
    pub url: String,
    _server: Job,
}

impl<'a> Receiver<'a> {
    /// Its files are in `received/`.
    pub fn start(sandbox: &'a Sandbox, arguments: &str) -> Self {
        sandbox.ok("rm -f received/url");
        let mut server =
            sandbox.start(&format!("exec {} received {arguments}", tool("receiver").display()));
        wait_until("the receiver", || server.has_ended() || sandbox.path("received/url").exists());
        assert!(!server.has_ended(), "{:?}", server.wait());
        Self { sandbox, url: sandbox.text("received/url"), _server: server }
    }

    /// Those of earlier receivers in this sandbox too.
    pub fn requests(&self) -> Vec<Value> {
        let log = self.sandbox.text("received/log");
        let lines = log.split_inclusive('\n').filter(|it| it.ends_with('\n'));
        lines.map(|it| serde_json::from_str(it).unwrap()).collect()
    }

    /// The profiles that it has accepted, in order. None may have broken a rule.
    #[track_caller]
    pub fn profiles(&self) -> Vec<Value> {
        let requests = self.requests();
        let refused = requests.iter().find(|it| it["status"] == 400 && it["fault"] != "400");
        assert_eq!(refused, None);
        requests.iter().flat_map(|it| it["profiles"].as_array().unwrap().clone()).collect()
    }
}
