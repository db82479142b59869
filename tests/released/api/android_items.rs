//! Every public item that `ringtap_android` had in the release.

use crate::*;

fn app_fields(it: android::App) { let android::App { package, uid } = it; let _: String = package; let _: u32 = uid; }
fn app_traits() where android::App: Clone + Debug + Send + Sync {}
fn app_is_package_name(text: &str) -> bool { android::App::is_package_name(text) }
fn app_find(link: &android::Link, package: &str) -> Result<android::App, android::Error> { android::App::find(link, package) }
fn app_owns(this: &android::App, process: &proto::Process) -> bool { android::App::owns(this, process) }
fn app_may_come_to_own(this: &android::App, process: &proto::Process) -> bool { android::App::may_come_to_own(this, process) }

fn choice_fields(it: android::Choice) { let android::Choice { route, notes } = it; let _: android::Route = route; let _: Vec<String> = notes; }
fn choice_traits() where android::Choice: Send + Sync {}

fn error_variants(it: android::Error) { match it {
    android::Error::NoAdb(field0) => { let _: io::Error = field0; }
    android::Error::NoDevice => {}
    android::Error::NoSuchDevice(field0) => { let _: String = field0; }
    android::Error::SeveralDevices(field0) => { let _: Vec<String> = field0; }
    android::Error::Unauthorized(field0) => { let _: String = field0; }
    android::Error::Offline(field0) => { let _: String = field0; }
    android::Error::NotReady { serial, state } => { let _: String = serial; let _: String = state; }
    android::Error::Disconnected(field0) => { let _: String = field0; }
    android::Error::LeftBehind => {}
    android::Error::NothingToResume => {}
    android::Error::Only32Bit(field0) => { let _: String = field0; }
    android::Error::NoPackageManager => {}
    android::Error::UnknownPackage(field0) => { let _: String = field0; }
    android::Error::NotRooted => {}
    android::Error::SuDenied(field0) => { let _: String = field0; }
    android::Error::NotProfileable(field0) => { let _: String = field0; }
    android::Error::RouteClosed { route, cause } => { let _: android::Route = route; let _: String = cause; }
    android::Error::BeyondRoute { route, option } => { let _: android::Route = route; let _: String = option; }
    android::Error::DataFull => {}
    android::Error::NoLauncher(field0) => { let _: String = field0; }
    android::Error::Launch { component, cause } => { let _: String = component; let _: String = cause; }
    android::Error::Environment { package, cause } => { let _: String = package; let _: &'static str = cause; }
    android::Error::RecorderFailed(field0) => { let _: i32 = field0; }
    android::Error::Interrupted => {}
    android::Error::Failed { action, cause } => { let _: String = action; let _: String = cause; }
} }
fn error_traits() where android::Error: Debug + Display + Error + Send + Sync {}

fn flag_fields(it: android::Flag) { let android::Flag { name, value } = it; let _: String = name; let _: Option<String> = value; }
fn flag_traits() where android::Flag: Clone + Debug + Display + Send + Sync {}

fn gate_traits() where android::Gate: Send + Sync {}
fn gate_new(app: android::App) -> android::Gate { android::Gate::new(app) }
fn gate_push(this: &mut android::Gate, event: proto::Event) { android::Gate::push(this, event) }
fn gate_reached(this: &android::Gate, time: u64) -> u64 { android::Gate::reached(this, time) }
fn gate_pop(this: &mut android::Gate, time: u64) -> Option<proto::Event> { android::Gate::pop(this, time) }

fn job_traits() where android::Job: Send + Sync {}
fn job_all(link: &android::Link) -> Result<Vec<android::Job>, android::Error> { android::Job::all(link) }
fn job_app(this: &android::Job) -> Result<Option<android::App>, android::Error> { android::Job::app(this) }
fn job_pull(this: &android::Job, parent: &Path) -> Result<PathBuf, android::Error> { android::Job::pull(this, parent) }
fn job_remove(this: android::Job) -> Result<(), android::Error> { android::Job::remove(this) }

fn link_variants(it: android::Link) { match it {
    android::Link::Adb(field0) => { let _: String = field0; }
    android::Link::Local => {}
} }
fn link_traits() where android::Link: Clone + Debug + Send + Sync {}
fn link_find(serial: Option<&str>) -> Result<android::Link, android::Error> { android::Link::find(serial) }
fn link_read(this: &android::Link, path: &str) -> Option<Vec<u8>> { android::Link::read(this, path) }

fn phone_fields(it: android::Phone) { let android::Phone { link, .. } = it; let _: android::Link = link; }
fn phone_traits() where android::Phone: Send + Sync {}
fn phone_open(link: android::Link) -> Result<android::Phone, android::Error> { android::Phone::open(link) }
fn phone_metadata(this: &android::Phone) -> Vec<(String, String)> { android::Phone::metadata(this) }
fn phone_abi(this: &android::Phone) -> Result<&'static str, android::Error> { android::Phone::abi(this) }
fn phone_record(this: &android::Phone, route: android::Route, request: &android::Request, stop: &std::sync::atomic::AtomicBool, tell: impl FnMut(android::Progress)) -> Result<(android::Job, i32), android::Error> { android::Phone::record(this, route, request, stop, tell) }
fn phone_choose_route(this: &mut android::Phone, app: Option<&android::App>, forced: Option<android::Route>, flags: &[android::Flag]) -> Result<android::Choice, android::Error> { android::Phone::choose_route(this, app, forced, flags) }

fn progress_variants(it: android::Progress) { match it {
    android::Progress::Pushed => {}
    android::Progress::Waiting => {}
    android::Progress::Recording => {}
    android::Progress::Reached(field0, field1) => { let _: Duration = field0; let _: Option<(u64, u64)> = field1; }
    android::Progress::Said(field0) => { let _: String = field0; }
} }
fn progress_traits() where android::Progress: Send + Sync {}

fn request_fields(it: android::Request) { let android::Request { app, launch, environment, duration, flags, files, system_trace, binary } = it; let _: Option<android::App> = app; let _: Option<Option<String>> = launch; let _: Vec<(String, String)> = environment; let _: Duration = duration; let _: Vec<android::Flag> = flags; let _: Vec<&'static str> = files; let _: Option<android::SystemTrace> = system_trace; let _: Option<PathBuf> = binary; }
fn request_traits() where android::Request: Send + Sync {}

fn route_variants(it: android::Route) { match it {
    android::Route::Root => {}
    android::Route::RunAs => {}
    android::Route::TracedPerf => {}
    android::Route::Simpleperf => {}
} }
fn route_traits() where android::Route: Clone + Copy + Debug + Display + Eq + PartialEq + Send + Sync {}
const _: [android::Route; 4] = android::Route::ALL;
fn route_name(this: android::Route) -> &'static str { android::Route::name(this) }
fn route_reach(this: android::Route) -> &'static str { android::Route::reach(this) }
fn route_is_ours(this: android::Route) -> bool { android::Route::is_ours(this) }

fn system_trace_fields(it: android::SystemTrace) { let android::SystemTrace { config, is_text } = it; let _: Vec<u8> = config; let _: bool = is_text; }
fn system_trace_traits() where android::SystemTrace: Send + Sync {}

fn tuned_traits() where android::Tuned: Send + Sync {}
fn tuned_apply(phone: &android::Phone) -> Result<android::Tuned, android::Error> { android::Tuned::apply(phone) }

const _: &str = android::files::PERF_DATA;
const _: &str = android::files::SIMPLEPERF;
const _: &str = android::files::STATS;
const _: &str = android::files::SYSTEM_TRACE;
const _: &str = android::files::TRACE;
const _: &str = android::files::TRACED_PERF;
const _: &str = android::messages::PROGRESS;
const _: &str = android::messages::READY;
