//! Parses a connection string, and names the parts of one that the driver doesn't support.

use mongodb::options::ConnectionString;

use super::StoreError;

const NO_PROXY: &str = "connect without a SOCKS5 proxy";
const NO_REVOCATION_CHECK: &str = "remove it; certificate revocation is never checked";
const SUPPORTED_MECHANISMS: &str = "use SCRAM-SHA-256, SCRAM-SHA-1, MONGODB-X509 or PLAIN";
const NO_OIDC: &str = "MONGODB-OIDC works only with ENVIRONMENT:k8s";

/// Options of MongoDB's other drivers, each with its remedy. `NAME=VALUE` matches only that value.
/// Errors name only these, because an unknown option may be part of an unescaped password.
const UNSUPPORTED_OPTIONS: [(&str, &str); 16] = [
    ("authMechanism=GSSAPI", SUPPORTED_MECHANISMS),
    ("authMechanism=MONGODB-AWS", SUPPORTED_MECHANISMS),
    ("authMechanism=MONGODB-CR", SUPPORTED_MECHANISMS),
    ("authMechanismProperties=ENVIRONMENT:azure", NO_OIDC),
    ("authMechanismProperties=ENVIRONMENT:gcp", NO_OIDC),
    ("gssapiServiceName", SUPPORTED_MECHANISMS),
    ("proxyHost", NO_PROXY),
    ("proxyPort", NO_PROXY),
    ("proxyUsername", NO_PROXY),
    ("proxyPassword", NO_PROXY),
    ("serverSelectionTryOnce", "remove it"),
    ("timeoutMS", "set store.timeout instead"),
    ("tlsAllowInvalidHostnames", "connect by a host name that the server's certificate lists"),
    ("tlsCRLFile", NO_REVOCATION_CHECK),
    ("tlsDisableCertificateRevocationCheck", NO_REVOCATION_CHECK),
    ("tlsDisableOCSPEndpointCheck", NO_REVOCATION_CHECK),
];

pub(super) fn parse_uri(uri: &str) -> Result<ConnectionString, StoreError> {
    let query = uri.split_once('?').map_or("", |(_, query)| query);
    for (name, values) in form_urlencoded::parse(query.as_bytes()) {
        let is_match = |option: &str| match option.split_once('=') {
            Some((key, value)) => name.eq_ignore_ascii_case(key) && values.split(',').any(|it| it == value),
            None => name.eq_ignore_ascii_case(option),
        };
        if let Some(&(option, remedy)) = UNSUPPORTED_OPTIONS.iter().find(|(option, _)| is_match(option)) {
            return Err(StoreError::UnsupportedOption { option, remedy });
        }
    }
    Ok(ConnectionString::parse(uri)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unsupported_option_is_named_without_its_value() {
        for (options, expected) in [
            ("authMechanism=MONGODB-AWS", "authMechanism=MONGODB-AWS is not supported: use SCRAM"),
            ("authmechanism=GSSAPI", "authMechanism=GSSAPI is not supported"),
            ("authMechanismProperties=TOKEN_RESOURCE:hunter2,ENVIRONMENT%3Agcp", "ENVIRONMENT:gcp is not"),
            ("w=1&proxyPassword=hunter2", "proxyPassword is not supported"),
            ("TIMEOUTMS=5", "timeoutMS is not supported: set store.timeout"),
            ("tlsAllowInvalidHostnames=true", "tlsAllowInvalidHostnames is not supported"),
            ("hunter2=1", "Unsupported option at offset 0"),
        ] {
            let message = parse_uri(&format!("mongodb://db/?{options}")).unwrap_err().to_string();
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn options_with_similar_names_are_accepted() {
        let options = "authMechanism=SCRAM-SHA-256&connectTimeoutMS=5&socketTimeoutMS=5&waitQueueTimeoutMS=5";
        assert!(parse_uri(&format!("mongodb://user:password@db/?{options}")).is_ok());
    }
}
