//! The options of simpleperf's `app_profiler.py`. Those that mean something else here get an error
//! with a hint.

use std::ffi::OsString;

use ringtap_android::App;
use ringtap_profile::UsageError;

/// Translates the words after `ringtap android` into ringtap's own options.
pub fn translate(words: impl Iterator<Item = OsString>) -> Result<Vec<OsString>, UsageError> {
    let (mut words, mut translated) = (words.peekable(), Vec::new());
    while let Some(word) = words.next() {
        let next = words.peek().map(|it| it.to_string_lossy().into_owned());
        let value = next.as_deref().filter(|it| !it.starts_with('-'));
        match (word.to_str().unwrap_or_default(), value) {
            ("-p", Some(package)) if App::is_package_name(package) => {
                translated.push("--app".into())
            }
            ("-lib" | "--native_lib_dir", _) => translated.push("--symbol-paths".into()),
            ("-r" | "--record_options", _) => {
                let options = words.next().and_then(|it| shlex::split(it.to_str()?));
                let options = options.ok_or(UsageError::new(
                    "-r takes the options of record in one word, as in -r \"-f 500 -g\"".to_owned(),
                ))?;
                translated.extend(options.into_iter().map(OsString::from));
            }
            ("-a", Some(activity)) => {
                return Err(UsageError::new(format!(
                    "-a means the whole phone, and takes no value; for an activity, use --activity {activity}"
                )));
            }
            ("-t", Some(test)) if !test.starts_with(|it: char| it.is_ascii_digit()) => {
                return Err(UsageError::new(format!(
                    "-t takes thread ids; for the test {test}, record with --app, and run `adb shell am instrument` meanwhile"
                )));
            }
            _ => translated.push(word),
        }
    }
    Ok(translated)
}
