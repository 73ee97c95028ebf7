//! Subscriptions that do not overlap, as a broker may send a message once for each that matches.

/// Returns filters that match every topic that the given ones match, and of which no two overlap.
/// They may match further topics.
pub fn disjoint_cover(filters: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut cover = Vec::<String>::new();
    for mut filter in filters {
        while let Some(index) = cover.iter().position(|other| overlap(other, &filter)) {
            filter = widen(&cover.remove(index), &filter);
        }
        cover.push(filter);
    }
    cover
}

/// Returns whether some topic matches both filters.
fn overlap(a: &str, b: &str) -> bool {
    if a.starts_with('$') != b.starts_with('$') {
        return false;
    }
    let mut a = a.split('/');
    let mut b = b.split('/');
    loop {
        match (a.next(), b.next()) {
            (Some("#"), _) | (_, Some("#")) | (None, None) => return true,
            (Some(x), Some(y)) if x == y || x == "+" || y == "+" => {}
            _ => return false,
        }
    }
}

/// Returns the narrowest filter that matches everything that two overlapping filters match.
fn widen(a: &str, b: &str) -> String {
    let mut a = a.split('/');
    let mut b = b.split('/');
    let mut levels = Vec::new();
    while levels.last() != Some(&"#") {
        levels.push(match (a.next(), b.next()) {
            (None, None) => break,
            (Some("#") | None, _) | (_, Some("#") | None) => "#",
            (Some(x), Some(y)) if x == y => x,
            _ => "+",
        });
    }
    levels.join("/")
}

#[cfg(test)]
mod tests {
    #[test]
    fn overlapping_filters_become_one() {
        let cover = |filters: &[&str]| super::disjoint_cover(filters.iter().map(|filter| filter.to_string()));
        assert_eq!(cover(&["a/+", "b/+", "a/+/c"]), ["a/+", "b/+", "a/+/c"]);
        assert_eq!(cover(&["a/x/+", "a/+/y", "a/z/w"]), ["a/+/+"]);
        assert_eq!(cover(&["a", "a/b/c", "a/#"]), ["a/#"]);
        assert_eq!(cover(&["$SYS/load", "#"]), ["$SYS/load", "#"]);
    }
}
