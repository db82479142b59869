//! Formats names and numbers for display.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Escapes the characters in `text` that would control a terminal, reorder a line or break an XML
/// file.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for it in text.chars() {
        let acts = matches!(it, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}');
        if acts || it.is_control() {
            shown.extend(it.escape_default());
        } else {
            shown.push(it);
        }
    }
    shown
}

/// Shortens `name` to at most `columns` terminal columns. It drops template arguments and
/// parameters first, then outer namespaces or directories, and finally the end of the name.
pub fn shortened(name: &str, columns: usize) -> String {
    if name.width() <= columns {
        return name.to_owned();
    }
    let name = without_arguments(name).unwrap_or_else(|| name.to_owned());
    let (mut rest, mut width, mut mark) = (name.as_str(), name.width(), "");
    while width + mark.width() > columns {
        let Some(inner) = without_outermost(rest) else {
            let mut room = columns.saturating_sub(mark.width() + 1);
            let fits =
                |it: &char| room.checked_sub(it.width().unwrap_or(1)).map(|it| room = it).is_some();
            return format!("{mark}{}…", rest.chars().take_while(fits).collect::<String>());
        };
        width = width.saturating_sub(rest[..rest.len() - inner.len()].width());
        (rest, mark) = (inner, "…");
    }
    format!("{mark}{rest}")
}

/// Removes the outermost namespace or directory, up to the first `::`, `.` or `/`. Returns `None`
/// if that separator is inside brackets, or starts a file extension.
fn without_outermost(name: &str) -> Option<&str> {
    let rest = &name[name.find([':', '.', '/', '<', '(', '[', ' '])?..];
    let rest = rest.strip_prefix("<…>").unwrap_or(rest);
    let inner = rest.strip_prefix("::").or(rest.strip_prefix(['.', '/']))?;
    let word = inner.split(|it: char| !it.is_alphanumeric() && it != '_').next()?;
    let extensions = ["so", "dylib", "dll", "jar", "apk", "oat", "odex", "vdex", "map"];
    let is_extension = rest.starts_with('.')
        && (extensions.contains(&word) || inner[word.len()..].starts_with(':'));
    (!is_extension && !inner.is_empty()).then_some(inner)
}

/// Empties the brackets that follow a word. Returns `None` if one is never closed, as in
/// `operator<`.
fn without_arguments(name: &str) -> Option<String> {
    let (mut kept, mut depth, mut previous) = (String::new(), 0_usize, ' ');
    for it in name.chars() {
        match it {
            '<' | '(' if depth > 0 => depth += 1,
            '<' | '(' if previous.is_alphanumeric() || matches!(previous, '_' | '>') => {
                kept.push(it);
                depth = 1;
            }
            '>' | ')' if depth > 0 && previous != '-' => {
                depth -= 1;
                if depth == 0 {
                    kept.extend((previous != '(').then_some('…').into_iter().chain([it]));
                }
            }
            _ if depth == 0 => kept.push(it),
            _ => {}
        }
        previous = it;
    }
    (depth == 0).then_some(kept)
}

/// Formats `count` with commas between its thousands, such as `1,234,567`.
pub fn grouped(count: u64) -> String {
    let mut digits = count.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// Formats `part` as a percentage of `whole`. A tiny share is shown as `<0.1%`, so that `0.0%`
/// always means none.
pub fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        share if part > 0 && share < 0.05 => "<0.1%".to_owned(),
        share => format!("{share:.1}%"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_lose_their_arguments_and_then_their_namespaces() {
        let name = "std::map<int, std::pair<int, long>>::find(int const&)";
        assert_eq!(shortened(name, 60), name);
        assert_eq!(shortened(name, 30), "std::map<…>::find(…)");
        assert_eq!(shortened(name, 12), "…find(…)");
        assert_eq!(shortened("<Vec<Token> as Drop>::drop", 24), "<Vec<…> as Drop>::drop");
        assert_eq!(shortened("Matrix::operator<(Matrix)", 24), "…operator<(Matrix)");
        assert_eq!(shortened("android.os.Looper.loop", 14), "…Looper.loop");
        assert_eq!(shortened("libandroid_runtime.so+0x10", 12), "libandroid_…");
        assert_eq!(shortened("計算する関数の名前", 9), "計算する…");
    }
}
