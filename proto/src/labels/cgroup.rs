//! What the path of a cgroup says, by the conventions of systemd and of container runtimes.

/// The kinds of systemd unit that hold processes.
const UNIT_SUFFIXES: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Parts<'a> {
    /// The innermost systemd unit.
    pub unit: Option<&'a str>,
    /// The innermost container's id, or its name under LXC.
    pub container: Option<&'a str>,
    /// The uid of a Kubernetes pod.
    pub pod: Option<String>,
}

impl<'a> Parts<'a> {
    pub fn of(path: &'a str) -> Self {
        // containerd may join a slice, its own name and the id with colons.
        let inner_first = || path.rsplit(['/', ':']);
        Self {
            unit: path.rsplit('/').find(|it| UNIT_SUFFIXES.iter().any(|end| it.ends_with(end))),
            container: inner_first().find_map(container),
            pod: inner_first().find_map(pod),
        }
    }
}

/// From `ID`, `docker-ID.scope`, `cri-containerd-ID.scope` or `lxc.payload.NAME`. Podman and CRI-O
/// run their monitor, conmon, beside the container and under its id.
fn container(name: &str) -> Option<&str> {
    let id = name.strip_suffix(".scope").unwrap_or(name).rsplit('-').next()?;
    let is_id = id.len() == 64 && id.bytes().all(|it| it.is_ascii_hexdigit());
    if is_id && !name.contains("conmon") { Some(id) } else { name.strip_prefix("lxc.payload.") }
}

/// From `podUID`, or from `kubepods-burstable-podUID.slice`, where the uid's dashes are underscores.
/// A static pod's uid is a hash without dashes.
fn pod(name: &str) -> Option<String> {
    let uid = name.strip_suffix(".slice").unwrap_or(name).rsplit_once("pod")?.1.replace('_', "-");
    let digits = uid.bytes().filter(|&it| it != b'-');
    (digits.clone().count() == 32 && digits.clone().all(|it| it.is_ascii_hexdigit())).then_some(uid)
}

#[test]
fn each_runtimes_layout_is_read() {
    let (id, uid) = ("3f".repeat(32), "0c7a1e52-9b1d-4c3e-8f60-5d2b7a9e4c11");
    let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
    for (path, unit, in_container, in_pod) in [
        ("", None, false, false),
        ("/system.slice/nginx.service", Some("nginx.service"), false, false),
        ("/system.slice/tripod.service/workers", Some("tripod.service"), false, false),
        ("/user.slice/user@1000.service/app.slice/a.service", Some("a.service"), false, false),
        ("/docker/ID", None, true, false),
        ("/system.slice/docker-ID.scope", Some("docker-ID.scope"), true, false),
        ("/machine.slice/libpod-ID.scope/container", Some("libpod-ID.scope"), true, false),
        ("/machine.slice/libpod-conmon-ID.scope", Some("libpod-conmon-ID.scope"), false, false),
        ("/kubepods/burstable/podUUU/ID", None, true, true),
        ("/kubepods.slice/SLICE/crio-ID.scope", Some("crio-ID.scope"), true, true),
        ("/system.slice/c.service/SLICE:cri-containerd:ID", Some("c.service"), true, true),
    ] {
        let filled = |it: &str| it.replace("ID", &id).replace("UUU", uid).replace("SLICE", &slice);
        let (path, unit) = (filled(path), unit.map(filled));
        let expected = Parts {
            unit: unit.as_deref(),
            container: in_container.then_some(&id),
            pod: in_pod.then(|| uid.to_owned()),
        };
        assert_eq!(Parts::of(&path), expected, "{path}");
    }
    assert_eq!(Parts::of("/lxc.payload.web/init.scope").container, Some("web"));
}
