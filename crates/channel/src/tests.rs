//! The rules of a channel's document.

use jiff::Timestamp;
use relsync_source::Digest;
use semver::Version;

use super::*;

fn v(version: &str) -> Version {
    version.parse().unwrap()
}

fn entry(version: &str, update_from: Option<&str>) -> Entry {
    Entry {
        digest: Digest::of(version.as_bytes()),
        previous: Vec::new(),
        update_from: update_from.map(|range| range.parse().unwrap()),
        url: None,
        added: Timestamp::UNIX_EPOCH,
        over_seconds: 0,
        recalled: None,
        risks: Default::default(),
    }
}

/// 1.1.0 is a required step on the way to 1.2.0.
fn stable() -> Channel {
    let mut channel = Channel::new("stable".parse().unwrap());
    for (version, from) in [
        ("1.0.0", None),
        ("1.1.0", Some("<1.1")),
        ("1.2.0", Some("1.1.x")),
    ] {
        channel.add(&v(version), entry(version, from)).unwrap();
    }
    channel
}

fn updates(channel: &Channel, from: &str) -> Vec<String> {
    let graph = channel.graph(&"r.example/a".parse().unwrap(), Some(&v(from)));
    let updates = graph.updates(&v(from)).unwrap();
    updates.iter().map(|it| it.to.version.to_string()).collect()
}

#[test]
fn edges_follow_each_releases_path_also_from_a_version_that_is_not_listed() {
    assert_eq!(updates(&stable(), "1.0.0"), ["1.1.0"]);
    assert_eq!(updates(&stable(), "0.9.0"), ["1.1.0", "1.0.0"]);
    assert_eq!(updates(&stable(), "1.1.7"), ["1.2.0"]);
    assert_eq!(updates(&stable(), "1.2.0"), [""; 0]);
}

#[test]
fn a_recall_closes_the_ways_in_keeps_the_ways_out_and_names_who_is_stranded() {
    let mut channel = stable();
    assert!(channel.stranded().is_empty());
    channel.entry(&v("1.1.0")).unwrap().recalled = Some("loses data".into());
    assert_eq!(updates(&channel, "1.0.0"), [""; 0]);
    assert_eq!(updates(&channel, "1.1.0"), ["1.2.0"]);
    assert_eq!(channel.stranded(), [&v("1.0.0")]);
    let again = channel.add(&v("1.1.0"), entry("1.1.0", None));
    assert!(matches!(again, Err(Error::Recalled(_))));
    channel
        .add(&v("1.1.1"), entry("1.1.1", Some("<1.1.1")))
        .unwrap();
    assert!(channel.stranded().is_empty());
}

#[test]
fn concurrent_changes_merge_to_the_same_channel_in_either_order() {
    let (mut first, mut second) = (stable(), stable());
    first.entry(&v("1.2.0")).unwrap().recalled = Some("loses data".into());
    first
        .add(
            &v("1.1.0"),
            Entry {
                over_seconds: 60,
                ..entry("1.1.0", Some("<1.1"))
            },
        )
        .unwrap();
    second.add(&v("1.3.0"), entry("1.3.0", None)).unwrap();
    let risk = KnownRisk {
        added: Timestamp::UNIX_EPOCH,
        message: "slow".into(),
        promql: None,
    };
    second.add_risk(&v("1.1.0"), "Slow", risk).unwrap();

    let mut merged = first.clone();
    merged.merge(&second).unwrap();
    second.merge(&first).unwrap();
    assert_eq!(merged.to_json(), second.to_json());
    let at = |version| &merged.releases[&v(version)];
    assert_eq!((at("1.1.0").over_seconds, at("1.1.0").risks.len()), (60, 1));
    assert!(at("1.2.0").recalled.is_some() && merged.releases.len() == 4);
    let rebuilt = merged.add(&v("1.0.0"), entry("rebuilt", None));
    assert!(matches!(rebuilt, Err(Error::OtherDigest(_))));
}

#[test]
fn a_phased_release_spreads_evenly_over_ten_thousand_sites_in_a_new_order_each_time() {
    let hour_of = |version| {
        let release = Entry {
            over_seconds: 20 * 3600,
            ..entry(version, None)
        };
        (0..10_000).map(move |site| release.offered_at(&format!("site-{site}")).as_second() / 3600)
    };
    let mut per_hour = [0; 20];
    hour_of("1.0.0").for_each(|hour| per_hour[hour as usize] += 1);
    // 500 are expected, with a standard deviation of 22.
    assert!(
        per_hour.iter().all(|sites| (430..570).contains(sites)),
        "{per_hour:?}"
    );
    let first_twice = hour_of("1.0.0")
        .zip(hour_of("1.1.0"))
        .filter(|hours| *hours == (0, 0));
    assert!(first_twice.count() < 50);
    assert_eq!(
        entry("1.0.0", None).offered_at("any"),
        Timestamp::UNIX_EPOCH
    );
}

#[test]
fn one_channel_cannot_be_read_as_another_and_a_range_is_no_name() {
    let json = stable().to_json();
    assert_eq!(
        Channel::parse(json.as_bytes(), &stable().name).unwrap(),
        stable()
    );
    assert!(Channel::parse(json.as_bytes(), &"fast".parse().unwrap()).is_err());
    for name in ["x", "v1", "1.x", "a_b", "Stable", ""] {
        assert!(name.parse::<ChannelName>().is_err(), "{name}");
    }
}
