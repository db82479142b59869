//! The `mapping.txt` of ProGuard and R8, which undoes their renaming of classes and methods.

use foldhash::HashMap;

/// R8 puts this in a comment after what it has made up itself.
const SYNTHESIZED: &str = "com.android.tools.r8.synthesized";

/// Original names, by their obfuscated ones.
#[derive(Debug, Default)]
pub struct Proguard(HashMap<String, Class>);

#[derive(Debug, Default)]
struct Class {
    name: String,
    /// A method that came from another class has that one's name before its own.
    methods: HashMap<String, String>,
}

impl Proguard {
    /// Adds the entries of a file, and returns how many classes it has. Other lines are passed over.
    pub fn add(&mut self, text: &str) -> usize {
        let lines =
            text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|it| !it.is_empty());
        let mut lines =
            lines.filter(|it| !it.starts_with('#') || it.contains(SYNTHESIZED)).peekable();
        let (mut class, mut count) = (None, 0);
        while let Some(line) = lines.next() {
            let is_synthesized = lines.next_if(|it| it.starts_with('#')).is_some();
            let Some((original, renamed)) =
                line.split_once("->").map(|it| (it.0.trim(), it.1.trim()))
            else {
                continue;
            };
            if let Some(renamed) = renamed.strip_suffix(':') {
                count += 1;
                let entry = self.0.entry(renamed.to_owned()).or_default();
                entry.name = original.to_owned();
                class = Some(entry);
            } else if let (Some(class), Some((declaration, _))) =
                (&mut class, original.split_once('('))
            {
                // Inlined methods are listed before the one that holds them, so the last counts.
                if !(is_synthesized && class.methods.contains_key(renamed)) {
                    let name = declaration.split_whitespace().next_back().unwrap_or_default();
                    class.methods.insert(renamed.to_owned(), name.to_owned());
                }
            }
        }
        count
    }

    /// Whether it has no entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `name` is `package.Class.method`.
    pub(crate) fn original(&self, name: &str) -> Option<String> {
        let (class, method) = name.rsplit_once('.')?;
        let class = self.0.get(class)?;
        let method = class.methods.get(method).map_or(method, String::as_str);
        Some(if method.contains('.') {
            method.to_owned()
        } else {
            format!("{}.{method}", class.name)
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn restores_classes_and_methods_however_the_file_was_saved() {
        let clean = "# compiler: R8
org.example.Cart -> a.b:
    int total -> a
    1:4:void org.example.Item.price(int):10:13 -> a
    1:4:void add(org.example.Item):20 -> a
    5:5:void lambda$0() -> a
    # {\"id\":\"com.android.tools.r8.synthesized\"}
    void org.example.Moved.here() -> b
";
        let saved = format!(
            "\u{feff}Mapping of build 7\r\n\r\n{}",
            clean.replace('\n', " \r\n\r\n").replace("    ", "\t")
        );
        for text in [clean, &saved] {
            let mut mapping = super::Proguard::default();
            assert_eq!(mapping.add(text), 1);
            let names = ["a.b.a", "a.b.b", "a.b.kept", "a.c.a"].map(|it| mapping.original(it));
            let expected = [
                Some("org.example.Cart.add"),
                Some("org.example.Moved.here"),
                Some("org.example.Cart.kept"),
                None,
            ];
            assert_eq!(names.each_ref().map(Option::as_deref), expected);
        }
    }
}
