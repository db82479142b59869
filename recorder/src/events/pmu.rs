//! The performance monitoring units (PMUs) that sysfs describes.

use std::fs;
use std::path::{Path, PathBuf};

use ringtap_proto::record::{parse_cpu_list, source};

use crate::machine::entries;

/// A directory with a subdirectory for each PMU.
pub struct Pmus(PathBuf);

impl Pmus {
    pub fn system() -> Self {
        Self("/sys/bus/event_source/devices".into())
    }

    fn read(&self, pmu: &str, file: impl AsRef<Path>) -> Option<String> {
        Some(fs::read_to_string(self.0.join(pmu).join(file)).ok()?.trim().to_owned())
    }

    /// Every named event, as `PMU/NAME/`.
    pub fn names(&self) -> Vec<String> {
        let of_pmu = |pmu: String| {
            let names = entries(self.0.join(&pmu).join("events"))
                .into_iter()
                .filter(|name| !name.contains('.'));
            names.map(move |name| format!("{pmu}/{name}/"))
        };
        entries(&self.0).into_iter().flat_map(of_pmu).collect()
    }

    /// The type and config of `PMU/NAME/`, `PMU/TERM=VALUE,.../`, a bare `NAME`, or simpleperf's
    /// `raw-NAME`.
    pub fn find(&self, name: &str) -> Option<(u32, u64)> {
        if let Some((pmu, terms)) = name.strip_suffix('/').and_then(|it| it.split_once('/')) {
            return Some((self.read(pmu, "type")?.parse().ok()?, self.config(pmu, terms)?));
        }
        let raw = name.strip_prefix("raw-").map(|name| name.replace('-', "_"));
        let name = raw.as_deref().unwrap_or(name);
        let pmu = entries(&self.0)
            .into_iter()
            .find(|pmu| self.read(pmu, format!("events/{name}")).is_some())?;
        let (own_type, config) = self.find(&format!("{pmu}/{name}/"))?;
        // Arm's raw numbers mean the same on each kind of core, and the kernel picks the PMU.
        Some((if raw.is_some() { source::RAW } else { own_type }, config))
    }

    /// Encodes terms such as `event=0x3c,edge`. A term may also be the name of an event.
    fn config(&self, pmu: &str, terms: &str) -> Option<u64> {
        let expand = |term: &str| {
            self.read(pmu, format!("events/{term}")).unwrap_or_else(|| term.to_owned())
        };
        let terms = terms.split(',').map(expand).collect::<Vec<_>>().join(",");
        terms.split(',').try_fold(0, |config, term| {
            let (field, value) = term.split_once('=').unwrap_or((term, "1"));
            let mut value = value
                .strip_prefix("0x")
                .map_or(value.parse(), |hex| u64::from_str_radix(hex, 16))
                .ok()?;
            let format = if field == "config" {
                "config:0-63".to_owned()
            } else {
                self.read(pmu, format!("format/{field}"))?
            };
            // A field's bits have the syntax of a CPU list, such as `0-7,32-35`.
            let bits = parse_cpu_list(format.strip_prefix("config:")?)?;
            let config = bits.into_iter().try_fold(config, |config, bit| {
                let lowest = value & 1;
                value >>= 1;
                Some(config | lowest.checked_shl(bit)?)
            });
            config.filter(|_| value == 0)
        })
    }

    /// The type of the PMU of `cpu`, on a machine with cores of several kinds.
    pub fn of_cpu(&self, cpu: u32) -> Option<u32> {
        let has_cpu = |pmu: &String| {
            self.read(pmu, "cpus")
                .and_then(|it| parse_cpu_list(&it))
                .is_some_and(|it| it.contains(&cpu))
        };
        self.read(&entries(&self.0).into_iter().find(has_cpu)?, "type")?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_units_of_a_machine_with_two_kinds_of_core() {
        let directory = tempfile::tempdir().unwrap();
        let files = [
            ("cpu_core/type", "4"),
            ("cpu_core/cpus", "0-3"),
            ("cpu_atom/type", "10"),
            ("cpu_atom/cpus", "4-7,9"),
            ("cpu_atom/format/event", "config:0-7,32-35"),
            ("cpu_atom/format/umask", "config:8-15"),
            ("cpu_atom/format/edge", "config:18"),
            ("cpu_atom/format/ldlat", "config1:0-15"),
            ("cpu_atom/events/inst_retired", "event=0xc0,umask=1"),
        ];
        for (name, content) in files {
            let path = directory.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{content}\n")).unwrap();
        }
        let pmus = Pmus(directory.path().into());
        assert_eq!([0, 9, 8].map(|cpu| pmus.of_cpu(cpu)), [Some(4), Some(10), None]);
        assert_eq!(pmus.names(), ["cpu_atom/inst_retired/"]);
        assert_eq!(pmus.find("cpu_atom/event=0x1c2,edge/"), Some((10, 0x1_0004_00c2)));
        assert_eq!(pmus.find("inst_retired"), Some((10, 0x1c0)));
        assert_eq!(pmus.find("raw-inst-retired"), Some((source::RAW, 0x1c0)));
        assert_eq!(pmus.find("cpu_atom/umask=0x100/"), None);
        assert_eq!(pmus.find("cpu_atom/ldlat=3/"), None);
    }
}
