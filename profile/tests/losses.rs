//! The warning about samples that were lost while recording.

use std::path::Path;

use ringtap_android::App;
use ringtap_profile::Conversion;
use ringtap_profile::input::{Input, InputFormat, InputOptions, loss_warning};
use ringtap_profile::symbols::keep_names;
use ringtap_proto::perfetto::PerfettoWriter;
use ringtap_proto::{Event, EventType, Header, Loss, Sample, Shared, Synthesizer, Thread, Writer};

fn trace(kept: u64, lost: u64) -> Input {
    let file = tempfile::tempfile().unwrap();
    let header = Header { events: vec![EventType::off_cpu()], ..Header::default() };
    let mut writer = PerfettoWriter::new(file.try_clone().unwrap(), &header, 1 << 20).unwrap();
    let thread = Thread { tid: 1, name: "main".into(), process: Shared::new(Default::default()) };
    let (thread, mut synthesizer) = (Shared::new(thread), Synthesizer::default());
    let frame = synthesizer.frame("shop", "main");
    let stack = synthesizer.stack(&[frame]);
    for time in 1..=kept {
        let sample = Sample::new(time, 0, 0, 1, thread.clone(), stack.clone());
        writer.write(&Event::Sample(sample)).unwrap();
    }
    writer.write(&Event::Loss { time: kept, cpu: 0, loss: Loss::RingFull(lost) }).unwrap();
    writer.finish().unwrap();
    InputOptions::default().adopt("p.pftrace".into(), InputFormat::Perfetto, file)
}

#[test]
fn losses_add_up_over_inputs_and_not_over_passes() {
    let inputs = [trace(3, 1), trace(6, 0)];
    for _ in 0..2 {
        Conversion::new(keep_names(), Default::default()).for_each_event(&inputs, |_| {}).unwrap();
    }
    let [first, second, both] = [&inputs[..1], &inputs[1..], &inputs].map(loss_warning);
    assert_eq!(first.unwrap(), "p.pftrace lacks 1 sample (25.0%), lost while recording");
    assert_eq!(second, None);
    assert!(both.unwrap().starts_with("the merged profile lacks 1 sample (10.0%)"));
}

#[test]
fn skipped_samples_count_as_lost_only_for_their_own_app() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/traces/no-scope.pftrace");
    let losses = |package: &str, uid: u32| {
        let app = Some(App { package: package.to_owned(), uid });
        let mut inputs = InputOptions::default().open_path(&path).unwrap();
        inputs[0].app = app;
        Conversion::new(keep_names(), Default::default()).for_each_event(&inputs, |_| {}).unwrap();
        loss_warning(&inputs)
    };
    assert_eq!(losses("org.example.profileable", 10_102), None);
    // No app in this trace was skipped, so a daemon stands in for one.
    let warning = losses("/system/bin/traced", 9999).unwrap();
    assert!(warning.contains("lacks 37 samples"), "{warning}");
    assert!(warning.ends_with("skipped 37 of process 175 (/system/bin/traced)"));
}
