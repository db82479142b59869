//! The events of a hybrid CPU. perf opens one for each kind of core, such as `cpu_atom/cycles/` and
//! `cpu_core/cycles/`, and together they are one measure.

use ringtap_proto::EventType;

/// How the names of the PMUs of cores begin, on Intel's, Arm's and Apple's CPUs.
const CORE_PMUS: [&str; 4] = ["cpu_", "armv8_", "armv9_", "apple_"];

/// `cycles:P` for `cpu_core/cycles/P`. `None` for any other kind of name, and for an event that is
/// given by its number, since that may mean something else on another core.
fn name_on_any_core(name: &str) -> Option<String> {
    let (pmu, rest) = name.split_once('/')?;
    let (terms, modifiers) = rest.split_once('/')?;
    let event = terms.split(',').next().filter(|it| !it.contains('='))?;
    let colon = if modifiers.is_empty() || event.contains(':') { "" } else { ":" };
    CORE_PMUS.iter().any(|it| pmu.starts_with(it)).then(|| format!("{event}{colon}{modifiers}"))
}

/// `events`, with one name for those that differ only in their kind of core. They stay apart if
/// one of them is `chosen` by its own name.
pub fn with_common_names(events: &[EventType], chosen: &[String]) -> Vec<EventType> {
    let common: Vec<_> = events.iter().map(|it| name_on_any_core(&it.name)).collect();
    let rename = |(event, name): (&EventType, &Option<String>)| {
        let name = name.as_ref().filter(|_| {
            let mut alike = events.iter().zip(&common).filter(|it| it.1 == name).map(|it| it.0);
            alike.clone().count() > 1 && !alike.any(|it| chosen.contains(&it.name))
        });
        EventType { name: name.unwrap_or(&event.name).clone(), ..event.clone() }
    };
    events.iter().zip(&common).map(rename).collect()
}

#[test]
fn only_the_same_named_event_on_several_kinds_of_core_is_one_measure() {
    let common = |names: &str, chosen: &str| {
        let events: Vec<_> = names.split(' ').map(|it| EventType::imported(it, "count")).collect();
        let events = with_common_names(&events, &[chosen.to_owned()]);
        events.iter().map(|it| &*it.name).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(common("cpu_atom/cycles/P cpu_core/cycles/P", ""), "cycles:P cycles:P");
    assert_eq!(common("cpu_atom/cycles:u/ cpu_core/cycles:u/", ""), "cycles:u cycles:u");
    assert_eq!(common("armv8_pmuv3_0/cycles/ armv8_pmuv3_1/cycles/", ""), "cycles cycles");
    for apart in [
        "cpu_atom/cycles/ cpu_core/instructions/",
        "cpu_atom/cycles/u cpu_core/cycles/k",
        "cpu_atom/event=0x3c/ cpu_core/event=0x3c/",
        "uncore_imc_0/reads/ uncore_imc_1/reads/",
        "cpu_atom/branches/ cpu_core/branches/",
    ] {
        assert_eq!(common(apart, "cpu_core/branches/"), apart);
    }
}
