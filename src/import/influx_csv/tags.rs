//! The `tags` cell of InfluxDB 1's CSV.

/// Splits `key=value,key=value`. The HTTP API escapes separators with a backslash. The shell doesn't, but
/// both sort by key, so a part that isn't a later key with its value continues the value before it.
pub fn split_tags(cell: &str) -> Vec<(String, String)> {
    let mut tags: Vec<(String, String)> = Vec::new();
    let mut characters = cell.chars().peekable();
    while characters.peek().is_some() {
        let (mut key, mut text) = (None, String::new());
        while let Some(character) = characters.next().filter(|&character| character != ',') {
            match character {
                '\\' => text.push(characters.next_if(|next| matches!(next, ',' | '=' | ' ')).unwrap_or('\\')),
                '=' if key.is_none() => key = Some(std::mem::take(&mut text)),
                _ => text.push(character),
            }
        }
        match (key, tags.last_mut()) {
            (Some(key), Some((last_key, value))) if key <= *last_key || key.starts_with(' ') => {
                value.extend([",", &key, "=", &text])
            }
            (None, Some((_, value))) => value.extend([",", &text]),
            (key, _) => tags.push((key.unwrap_or_else(|| "tags".into()), text)),
        }
    }
    tags
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn escaped_and_unescaped_tags_split_alike() {
        let format_tags =
            |cell| split_tags(cell).iter().map(|(key, value)| format!("{key}:{value}")).join("|");
        assert_eq!(format_tags(r"device=a\,b\=c,site=North\ Field"), "device:a,b=c|site:North Field");
        assert_eq!(format_tags("device=a,b=c,site=North Field"), "device:a,b=c|site:North Field");
        assert_eq!(format_tags(r"city=Paris, TX,path=C:\tmp,room="), r"city:Paris, TX|path:C:\tmp|room:");
        assert_eq!(format_tags(""), "");
    }
}
