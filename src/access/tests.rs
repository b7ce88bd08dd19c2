use hmac::Mac;
use jiff::Timestamp;

use super::*;

const OLD: &str = "0123456789abcdef0123456789abcdef";
const NEW: &str = "fedcba9876543210fedcba9876543210";
const NOW_MS: i64 = 1_798_895_100_000;

fn access(secrets: &[&str], settings: &str) -> Access {
    let mut table: toml::Table = include_str!("../../config/weir.toml").parse().unwrap();
    let mut auth = table.remove("auth").unwrap();
    auth.as_table_mut().unwrap().extend(settings.parse::<toml::Table>().unwrap());
    Access::new(secrets.iter().map(|it| Secret::new(it).unwrap()).collect(), &auth.try_into().unwrap())
}

fn token(role: Role, sensors: Option<&str>, location: Option<&str>) -> String {
    let expiry = Timestamp::from_millisecond(NOW_MS + 1000).ok();
    Secret::new(OLD).unwrap().issue(&Claims::new(role, sensors, location, expiry).unwrap())
}

#[test]
fn a_write_token_for_any_one_sensor_fits_a_password_field() {
    for length in [1, 8, 9, 36, 4096] {
        let name = "s".repeat(length);
        let token = token(Role::Write, Some(&name), Some("South-Fork1"));
        assert!(token.len() <= 64 && token.starts_with(char::is_alphabetic), "{token}");
        let (role, scope) = access(&[OLD], "").verify(&token, NOW_MS).unwrap();
        assert!(role == Role::Write && scope.has_sensor(&name) && !scope.has_sensor(name + "s"));
        assert!(scope.has_location(Some("south-fork1")) && !scope.has_location(None));
    }
}

#[test]
fn a_pattern_matches_whole_names() {
    let (_, scope) = access(&[OLD], "").verify(&token(Role::Read, Some("a\\,b-*"), None), NOW_MS).unwrap();
    assert!(scope.has_sensor("a\\,b-1/2") && !scope.has_sensor("xa\\,b-1") && !scope.has_sensor("a,b-1"));
}

#[test]
fn no_changed_or_shortened_token_is_taken() {
    let (access, token) = (access(&[OLD], ""), token(Role::Write, Some("pawnee-07"), None));
    for index in 0..token.len() {
        assert_eq!(access.verify(&token[..index], NOW_MS).err(), Some(Denied::Invalid));
        for other in ('!'..='~').filter(|&other| !token[index..].starts_with(other)) {
            let changed = format!("{}{other}{}", &token[..index], &token[index + 1..]);
            assert_eq!(access.verify(&changed, NOW_MS).err(), Some(Denied::Invalid), "{changed}");
        }
    }
}

#[test]
fn a_token_ends_by_expiry_revocation_or_the_end_of_an_overlap() {
    let (token, twin) = (token(Role::Read, None, None), token(Role::Read, None, None));
    assert!(access(&[NEW, OLD], "").verify(&token, NOW_MS + 999).is_ok());
    assert!(matches!(access(&[OLD], "").verify(&token, NOW_MS + 1000), Err(Denied::Expired(_))));
    assert_eq!(access(&[NEW], "").verify(&token, NOW_MS).err(), Some(Denied::Invalid));
    for listed in [&token[..8], &token] {
        let access = access(&[OLD], &format!("revoked = ['{listed}']"));
        assert_eq!(access.verify(&token, NOW_MS).err(), Some(Denied::Revoked));
        assert!(access.verify(&twin, NOW_MS).is_ok());
    }
}

#[test]
fn only_names_that_no_web_site_controls_are_taken_without_tokens() {
    let open = access(&[], "hosts = ['Weir.Example']");
    for host in ["127.0.0.1:8086", "[::1]:8086", "LOCALHOST", "a.localhost.:1", "10.0.0.1", "weir.example:80"]
    {
        assert!(open.takes_host(host), "{host}");
    }
    for host in ["site.example", "localhost.site.example", "127.0.0.1.site.example:8086", "xlocalhost"] {
        assert!(!open.takes_host(host) && access(&[OLD], "").takes_host(host), "{host}");
    }
}

#[test]
fn datagrams_need_loopback_a_listed_network_or_a_signature() {
    let ip = |text: &str| text.parse::<IpAddr>().unwrap();
    let admit = |settings, datagram: &[u8], sender, listener| {
        let admitted =
            access(&[NEW, OLD], settings).admit_datagram(datagram, (Some(ip(sender)), ip(listener)), NOW_MS);
        admitted.map(|(payload, scope)| (payload.to_vec(), scope.is_some()))
    };
    let plain = Ok((b"m v=1".to_vec(), false));
    assert_eq!(admit("", b"m v=1", "127.0.0.1", "127.0.0.1"), plain);
    assert_eq!(admit("", b"m v=1", "127.0.0.1", "0.0.0.0"), Err(Denied::Unsigned));
    assert_eq!(admit("udp_networks = ['10.0.0.0/8']", b"m v=1", "::ffff:10.1.2.3", "::"), plain);
    assert_eq!(admit("udp_networks = ['10.0.0.1']", b"m v=1", "10.0.0.2", "0.0.0.0"), Err(Denied::Unsigned));

    let signed = |role, sent: &str| {
        let token = token(role, Some("m"), None);
        let signature = token::keyed(token.as_bytes()).chain_update("m v=1").finalize().into_bytes();
        let datagram =
            format!("#weir {} {}\n{sent}", token.split('.').next().unwrap(), hex::encode(signature));
        admit("udp_signed = true", datagram.as_bytes(), "192.0.2.1", "0.0.0.0")
    };
    assert_eq!(signed(Role::Write, "m v=1"), Ok((b"m v=1".to_vec(), true)));
    assert_eq!(signed(Role::Write, "m v=2"), Err(Denied::BadSignature));
    assert_eq!(signed(Role::Read, "m v=1"), Err(Denied::BadSignature));
}

#[test]
fn only_a_read_token_may_be_limited_by_location_alone() {
    let access = access(&[OLD], "");
    assert!(access.verify(&token(Role::Read, None, Some("b")), NOW_MS).is_ok());
    for role in [Role::Write, Role::Admin] {
        assert!(Claims::new(role, None, Some("b"), None).is_err());
        let mut claims = Claims::new(role, Some("b-*"), Some("b"), None).unwrap();
        let verify = |claims: &Claims| access.verify(&Secret::new(OLD).unwrap().issue(claims), NOW_MS).err();
        assert_eq!(verify(&claims), None);
        claims.sensors = Sensors::All;
        assert_eq!(verify(&claims), Some(Denied::LocationWithoutSensor(role)));
    }
}
