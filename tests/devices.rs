//! Each client in docs/devices.md, by the requests that it makes. The payloads are made up in its shape.

mod support;

use std::io::Write;
use std::net::UdpSocket;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use support::Site;
use weir_load_tests::Response;
use weir_load_tests::eventually;

const FORM: (&str, &str) = ("Content-Type", "application/x-www-form-urlencoded");
const BASIC: (&str, &str) = ("Authorization", "Basic dTpw");
const TOKEN: (&str, &str) = ("Authorization", "Token t");

/// Sends `call`, such as `GET /ping`, and checks the answer's status.
#[track_caller]
fn expect(
    site: &Site,
    status: u16,
    call: &str,
    headers: &[(&str, &str)],
    body: impl AsRef<[u8]>,
) -> Response {
    let (method, path) = call.split_once(' ').unwrap();
    let response = site.weir.http().request(method, path, headers, body).unwrap();
    assert_eq!(response.status, status, "{call} {headers:?}: {}", response.text());
    response
}

fn rows(site: &Site, sensor: &str) -> Result<Vec<Value>> {
    let sensor = String::from_iter(form_urlencoded::byte_serialize(sensor.as_bytes()));
    site.rows(&format!("/v1/readings?sensor={sensor}"))
}

/// A sensor's values as `field=value`, sorted.
fn values(site: &Site, sensor: &str) -> Result<String> {
    let show = |row: &Value| format!("{}={}", row["field"].as_str().unwrap_or_default(), row["value"]);
    let mut values: Vec<_> = rows(site, sensor)?.iter().map(show).collect();
    values.sort();
    Ok(values.iter().map(|value| value.trim_end_matches(".0")).collect::<Vec<_>>().join(" "))
}

#[test]
fn influxdb_clients_need_only_a_new_address() -> Result<()> {
    let site = &Site::start()?;
    for client in
        [libraries, tasmota_and_arduino, home_assistant, telegraf, sensor_community, chirpstack_lines]
    {
        client(site)?;
    }
    // rtl_433 names the model as the measurement, so two models with one id stay apart.
    let lines =
        "Nexus-TH,id=9,channel=1 temperature_C=4.500000\nRubicson,id=9,channel=1 temperature_C=7.000000\n";
    expect(site, 204, "POST /write?db=weir", &[("Authorization", "Token (null)")], lines);
    assert_eq!(values(site, "channel=1,id=9")?, "Nexus-TH:temperature_C=4.5 Rubicson:temperature_C=7");
    Ok(())
}

fn libraries(site: &Site) -> Result<()> {
    for call in ["GET /ping", "HEAD /ping"] {
        assert!(expect(site, 204, call, &[], "").header("X-Influxdb-Version").is_some());
    }
    let databases = expect(site, 200, "GET /query?q=SHOW+DATABASES%3B", &[], "").json()?;
    assert_eq!(databases["results"][0]["series"][0]["values"], json!([["weir"]]));
    assert!(expect(site, 400, "GET /query?q=DROP+DATABASE+weir", &[], "").text().contains("InfluxQL"));

    expect(site, 204, "POST /write?precision=h&u=me&p=pw", &[], "lib value=1 472222");
    expect(
        site,
        204,
        "POST /api/v2/write?precision=us",
        &[("Authorization", "Bearer t")],
        "lib value=2 1700000000000000",
    );
    let v1 = expect(site, 400, "POST /write", &[BASIC], "lib value=3\nlib");
    assert!(v1.json()?["error"].to_string().starts_with("\"partial write: unable to parse 'lib'"));
    assert!(v1.header("X-Influxdb-Error").is_some());
    let v2 = expect(site, 400, "POST /api/v2/write?precision=days", &[TOKEN], "lib value=4").json()?;
    assert!(v2["code"] == "invalid" && v2["message"].to_string().contains("precision"), "{v2}");
    assert_eq!(values(site, "lib")?, "lib=1 lib=2 lib=3");
    Ok(())
}

fn tasmota_and_arduino(site: &Site) -> Result<()> {
    expect(site, 200, "GET /ping?verbose=true&u=me&p=pw", &[], "");
    assert_eq!(expect(site, 200, "GET /health", &[], "").json()?["status"], "pass");
    let lines =
        "temperature,device=shed,sensor=am2301 value=22.6\nhumidity,device=shed,sensor=am2301 value=40";
    expect(site, 204, "POST /write?db=db&u=me&p=pw&rp=", &[TOKEN], lines);
    expect(site, 204, "POST /api/v2/write?org=home&bucket=db", &[TOKEN], lines);
    let twice = "humidity=40 humidity=40 temperature=22.6 temperature=22.6";
    assert_eq!(values(site, "db=db,device=shed,sensor=am2301")?, twice);
    expect(
        site,
        204,
        "POST /write?db=weir",
        &[TOKEN],
        "temperature,device=shed,sensor=ds18b20,id=0A1B value=9",
    );
    assert_eq!(values(site, "device=shed,id=0A1B,sensor=ds18b20")?, "temperature=9");
    Ok(())
}

fn home_assistant(site: &Site) -> Result<()> {
    expect(site, 204, "POST /write?db=home_assistant", &[BASIC], "\n");
    // The set-up form passes its URL's path, `/`, to a client that appends `/write`.
    expect(site, 204, "POST //write?db=weir", &[BASIC], "\n");
    expect(site, 204, "POST /api/v2/write?org=o&bucket=Home+Assistant&precision=ns", &[TOKEN], "");
    let line =
        "%,domain=sensor,entity_id=attic friendly_name_str=\"Attic RH\",value=55.5 1700000000123456000\n";
    expect(site, 204, "POST /write?db=weir", &[BASIC], line);
    assert_eq!(values(site, "domain=sensor,entity_id=attic")?, "%:friendly_name_str=\"Attic RH\" %=55.5");
    Ok(())
}

fn telegraf(site: &Site) -> Result<()> {
    let created = expect(site, 200, "POST /query", &[FORM], "q=CREATE+DATABASE+%22telegraf%22");
    assert_eq!(created.json()?, json!({ "results": [] }));
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(b"mem,host=pi used=12i,free=3u 1700000000000000000\n")?;
    expect(site, 204, "POST /write?db=telegraf", &[("Content-Encoding", "gzip")], gzip.finish()?);
    assert_eq!(values(site, "db=telegraf,host=pi")?, "mem:free=3 mem:used=12");
    for (bucket, sensor) in
        [("weir%2Fautogen", "host=v2"), ("weir/", "host=v2"), ("farm/week", "db=farm,host=v2")]
    {
        let call = format!("POST /api/v2/write?org=-&bucket={bucket}");
        expect(site, 204, &call, &[TOKEN], format!("mem,host=v2 policy=\"{bucket}\" 631152000000000000"));
        let stored = site.rows(&format!("/v1/readings?from=1980-01-01T00:00:00Z&sensor={sensor}"))?;
        assert_eq!(
            (&stored[0]["time"], &stored[0]["value"]),
            (&json!("1990-01-01T00:00:00Z"), &json!(bucket))
        );
    }
    expect(site, 400, "POST /api/v2/write?bucket=/autogen", &[TOKEN], "mem used=1");
    Ok(())
}

fn sensor_community(site: &Site) -> Result<()> {
    expect(
        site,
        204,
        "POST /write?db=weir",
        &[BASIC, FORM],
        "feinstaub,node=esp8266-1 SDS_P1=6.40,signal=-71\n",
    );
    assert_eq!(values(site, "node=esp8266-1")?, "feinstaub:SDS_P1=6.4 feinstaub:signal=-71");
    let message = json!({ "esp8266id": "77", "software_version": "NRZ-2020-133", "sensordatavalues": [
        { "value_type": "SDS_P1", "value": "6.40" }, { "value_type": "signal", "value": "-71" },
    ]});
    expect(site, 200, "POST /v1/ingest/sensor-community", &[BASIC], message.to_string());
    assert_eq!(values(site, "77")?, "SDS_P1=6.4 signal=-71");
    Ok(())
}

fn chirpstack_lines(site: &Site) -> Result<()> {
    let tags = "application_name=farm,dev_eui=a1b2,device_name=well";
    for (rate, precision) in [(5, "u"), (3, "m")] {
        let lines = format!(
            "device_frmpayload_data_level,{tags},f_port={rate} value=1.500000\n\
             device_uplink,{tags},dr={rate},frequency=868{rate}00000 rssi=-6{rate}i"
        );
        expect(site, 204, &format!("POST /write?db=lora&precision={precision}&rp=DEFAULT"), &[BASIC], lines);
    }
    expect(site, 204, "POST /write?db=lora", &[], format!("device_status_margin,{tags} value=10i"));
    let expected = "device_frmpayload_data_level=1.5 device_frmpayload_data_level=1.5 \
                    device_status_margin=10 device_uplink:rssi=-63 device_uplink:rssi=-65";
    assert_eq!(values(site, "a1b2")?, expected);
    Ok(())
}

#[test]
fn webhooks_and_plain_firmware_are_read_as_they_come() -> Result<()> {
    let site = &Site::start()?;
    for client in [lorawan_webhooks, rtl_433, senml, shelly, careless_firmware, exports, web_pages] {
        client(site)?;
    }
    assert!(expect(site, 404, "POST /v1/ingest/tnn", &[], "{}").text().contains("ttn"));
    assert!(site.rows("/v1/rejects")?[0]["cause"].to_string().contains("no mapping"));
    Ok(())
}

fn lorawan_webhooks(site: &Site) -> Result<()> {
    let (time, ids) = ("2023-11-14T22:13:20.123456789Z", json!({ "device_id": "tank" }));
    let uplink = json!({ "end_device_ids": ids, "received_at": time, "uplink_message": {
        "frm_payload": "AQ==", "decoded_payload": { "level": 2.5, "gps": { "lat": 52 } }, "rx_metadata": [{ "rssi": -40 }],
    }});
    expect(site, 200, "POST /v1/ingest/ttn", &[], uplink.to_string());
    let join = json!({ "end_device_ids": ids, "received_at": time, "join_accept": {} });
    assert_eq!(expect(site, 200, "POST /v1/ingest/ttn", &[], join.to_string()).json()?["ignored"], 1);
    assert_eq!(values(site, "tank")?, "gps.lat=52 level=2.5");

    let event =
        |level| json!({ "time": time, "deviceInfo": { "devEui": "0101" }, "object": { "level": level } });
    expect(site, 200, "POST /v1/ingest/chirpstack?event=up", &[], event(1).to_string());
    expect(site, 200, "POST /v1/ingest/chirpstack?event=integration", &[], event(2).to_string());
    assert_eq!(values(site, "0101")?, "level=1");
    for sensor in ["tank", "0101"] {
        assert_eq!(rows(site, sensor)?[0]["time"], "2023-11-14T22:13:20.123Z");
    }
    assert_eq!(site.metric("weir_messages_ignored_total")?, 2.0);
    Ok(())
}

fn rtl_433(site: &Site) -> Result<()> {
    let message = |model| json!({ "time": "2023-11-14 23:13:20", "model": model, "id": 9, "channel": "A", "mic": "CRC", "rh": 50 });
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    for model in ["Tower", "Tower", "Tower", "Nexus"] {
        let datagram = format!("<165>1 2023-11-14T22:13:20Z pi rtl_433 - - - {}", message(model));
        socket.send_to(datagram.as_bytes(), site.weir.udp_address())?;
    }
    eventually("the last has arrived", || Ok(values(site, "Nexus/A/9")? == "rh=50"))?;
    expect(site, 422, "POST /v1/ingest/rtl_433", &[], message("Tower").to_string());
    expect(site, 400, "POST /v1/ingest/rtl_433?tz=Mars", &[], message("Tower").to_string());
    expect(site, 200, "POST /v1/ingest/rtl_433?tz=Europe/Berlin", &[], message("Tower").to_string());
    assert_eq!(values(site, "Tower/A/9")?, "rh=50");
    Ok(())
}

fn senml(site: &Site) -> Result<()> {
    expect(site, 200, "POST /v1/ingest/senml", &[], r#"[{"bn":"meter:","n":"a","v":1},{"n":"b","v":2}]"#);
    let kind = ("Content-Type", "application/senml+json");
    expect(site, 200, "POST /v1/readings", &[kind], r#"[{"bn":"meter:","n":"c","vb":true}]"#);
    assert_eq!(values(site, "meter")?, "a=1 b=2 c=1");
    Ok(())
}

fn shelly(site: &Site) -> Result<()> {
    let stored = expect(site, 200, "GET /v1/ingest?hum=89&temp=9.88&id=shellyht-1", &[], "");
    assert_eq!(stored.header("Cache-Control"), Some("no-store"));
    expect(site, 200, "GET /v1/ingest/?token=t?hum=90&id=shellyht-1", &[], "");
    expect(site, 200, "POST /v1/ingest?id=shellyht-1", &[FORM], "hum=91");
    expect(site, 405, "HEAD /v1/ingest?hum=0&id=shellyht-1", &[], "");
    assert_eq!(values(site, "shellyht-1")?, "hum=89 hum=90 hum=91 temp=9.88");
    // Later generations substitute the tokens in their webhook's URL; a missing value becomes `null`.
    expect(site, 200, "GET /v1/ingest?token=t&id=shellyhtg3-1&temp=21.4&hum=null", &[], "");
    assert_eq!(values(site, "shellyhtg3-1")?, "temp=21.4");
    Ok(())
}

fn careless_firmware(site: &Site) -> Result<()> {
    let body = "\u{feff}{\"device_id\":42,\"ts\":1700000000,\"t\":\"21.50\",\"rh\":NaN,\"p\":nan,}\0";
    expect(site, 200, "POST /v1/readings", &[FORM], body);
    assert_eq!(values(site, "42")?, "t=21.5");
    Ok(())
}

fn exports(site: &Site) -> Result<()> {
    let line = r#"m,sensor=old,location=Mill a="23.4",b="NaN",c=9007199254740993i,d=1.2345e25,e=0.1,f=123456789012345680"#;
    expect(site, 204, "POST /write", &[], line);
    for format in ["json", "ndjson"] {
        let export =
            |sensor| site.get(&format!("/v1/readings?location=mill&format={format}&sensor={sensor}"));
        let renamed =
            export("location%3DMill,sensor%3Dold")?.text().replace("location=Mill,sensor=old", format);
        assert_eq!(expect(site, 200, "POST /v1/readings", &[], &renamed).json()?["accepted"], 6);
        assert_eq!(export(format)?.text(), renamed);
    }
    Ok(())
}

fn web_pages(site: &Site) -> Result<()> {
    let writes = [
        ("GET /v1/ingest?id=web&v=1", ""),
        ("POST /v1/readings", r#"{"sensor":"web","v":1}"#),
        ("POST /v1/ingest/senml", r#"[{"n":"web","v":1}]"#),
        ("POST /write", "web v=1"),
        ("POST /api/v2/write", "web v=1"),
        ("POST /v1/flush", ""),
    ];
    for (call, body) in writes {
        for header in [
            ("Sec-Fetch-Site", "cross-site"),
            ("Sec-Fetch-Site", "same-site"),
            ("Origin", "https://example.com"),
            ("Origin", "http://127.0.0.1"),
            ("Origin", "null"),
        ] {
            expect(site, 403, call, &[header], body);
        }
    }
    // All that shows of an image's request to an address on the local network.
    let browser = [("User-Agent", "Mozilla/5.0"), ("Accept-Language", "en")];
    expect(site, 403, writes[0].0, &browser, "");
    assert_eq!(values(site, "web")?, "");

    for header in [("Origin", site.url().as_str()), ("Sec-Fetch-Site", "same-origin"), browser[0]] {
        expect(site, 200, writes[0].0, &[header], "");
    }
    assert_eq!(values(site, "web")?, "v=1 v=1 v=1");
    Ok(())
}

#[test]
fn the_configuration_adds_mappings_listeners_and_rules() -> Result<()> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(
        br#"
        [mappings.pump]
        sensor = "unit.serial"
        time = "at"
        values = "data"
        udp = "127.0.0.1:0"

        [mappings.ttn]
        location = "site"

        [[sensors]]
        match = "p-*"
        location = "Pawnee"
        from = 2020-01-01T00:00:00Z
        replace_bad_time = true
        "#,
    )?;
    let site = &Site::start_with(|weir| weir.arg("--config").arg(file.path().display().to_string()))?;
    let output = site.weir.process().output();
    let port = output.lines().find_map(|line| line.strip_suffix(" for pump")?.rsplit(' ').next());
    let message =
        |serial| json!({ "unit": { "serial": serial }, "at": 17, "data": { "flow": 3 } }).to_string();

    UdpSocket::bind("127.0.0.1:0")?.send_to(message("p-1").as_bytes(), port.context("no listener")?)?;
    expect(site, 200, "POST /v1/ingest/pump", &[], message("p-2"));
    expect(site, 422, "POST /v1/ingest/pump", &[], message("q-1"));
    expect(site, 204, "POST /write", &[], "flow,sensor=p-3 value=3 1500000000");
    let uplink = json!({ "end_device_ids": { "device_id": "p-4" }, "site": "Mill", "uplink_message": { "decoded_payload": { "v": 1 } } });
    expect(site, 200, "POST /v1/ingest/ttn", &[], uplink.to_string());
    eventually("the datagram has arrived", || Ok(values(site, "p-1")? == "flow=3"))?;

    let all = site.rows("/v1/readings?sensor=p-1&sensor=p-2&sensor=p-3&sensor=p-4")?;
    assert_eq!(
        Value::from_iter(all.iter().map(|row| row["location"].clone())),
        json!(["pawnee", "pawnee", null, "mill"])
    );
    assert_eq!(site.metric("weir_times_replaced_total")?, 2.0);
    assert_eq!(site.metric("weir_locations_assigned_total")?, 2.0);
    Ok(())
}

#[test]
fn http_udp_and_the_import_agree_on_time_keys_and_quoted_numbers() -> Result<()> {
    let site = &Site::start()?;
    let create_body = |sensor: &str| {
        let readings = [
            json!({ "sensor": sensor, "DateTime": "2025-02-03T04:00:00Z", "v": "+7.5", "uptime": 1_738_555_200 }),
            json!({ "sensor": sensor, "created_at": 1_738_555_260, "v": " -.5", "serviced": "2020-01-01" }),
            json!({ "sensor": sensor, "sampledAt": "2025-02-03T04:02:00Z", "values": { "v": "2.5e-01" } }),
            json!({ "sensor": sensor, "time": "2025-02-03T04:03:00Z", "field": "v", "value": "007" }),
        ];
        readings.map(|reading| format!("{reading}\n")).concat()
    };
    site.send(create_body("http"))?;
    UdpSocket::bind("127.0.0.1:0")?.send_to(create_body("udp").as_bytes(), site.weir.udp_address())?;
    let output = import_file(site, &create_body("file"), &[])?;
    assert!(output.contains("4 stored"), "{output}");
    eventually("the datagram has arrived", || Ok(!rows(site, "udp")?.is_empty()))?;
    for sensor in ["http", "udp", "file"] {
        let expected = r#"serviced="2020-01-01" uptime=1738555200 v="007" v=-0.5 v=0.25 v=7.5"#;
        assert_eq!(values(site, sensor)?, expected, "{sensor}");
        let times =
            rows(site, sensor)?.into_iter().filter(|row| row["field"] == "v").map(|row| row["time"].clone());
        let expected = (0..4).map(|minute| format!("2025-02-03T04:0{minute}:00Z"));
        assert_eq!(Value::from_iter(times), Value::from_iter(expected), "{sensor}");
    }
    Ok(())
}

/// Runs `weir import` on a file with `contents`, and returns all that it prints.
fn import_file(site: &Site, contents: &str, flags: &[&str]) -> Result<String> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(contents.as_bytes())?;
    let mut command = std::process::Command::new(support::PROGRAM);
    let output = command.args(["import", "--url", &site.url()]).args(flags).arg(file.path()).output()?;
    Ok(String::from_utf8([output.stdout, output.stderr].concat())?)
}

#[test]
fn influxdb_3_clients_get_its_parameters_and_error_shape() -> Result<()> {
    let site = &Site::start()?;
    let write = |status, query: &str, body: &str| {
        expect(
            site,
            status,
            &format!("POST /api/v3/write_lp?db=weir&{query}"),
            &[("Authorization", "Bearer t")],
            body,
        )
    };
    for (precision, zeros) in
        [("second", 0), ("millisecond", 3), ("microsecond", 6), ("nanosecond", 9), ("auto", 3)]
    {
        let line = format!("v3 {precision}=1 1700000000{}", "0".repeat(zeros));
        write(204, &format!("precision={precision}&no_sync=true"), &line);
    }
    assert_eq!(Vec::from_iter(rows(site, "v3")?.iter().map(|row| &row["time"])), ["2023-11-14T22:13:20Z"; 5]);

    let line_error =
        json!({ "original_line": "broken", "line_number": 2, "error_message": "missing fields" });
    let partial = write(400, "", "partial value=1\nbroken").json()?;
    assert_eq!(partial, json!({ "error": "partial write of line protocol occurred", "data": [line_error] }));
    let atomic = write(400, "accept_partial=false", "atomic value=1\nbroken").json()?;
    assert_eq!(atomic, json!({ "error": "parsing failed for write_lp endpoint", "data": line_error }));
    write(204, "accept_partial=false", "atomic value=2");
    for query in ["accept_partial=maybe", "precision=day"] {
        let error = write(400, query, "atomic value=3").json()?;
        assert!(error["error"].to_string().contains(&query[..9]) && error["data"].is_null(), "{error}");
    }
    assert_eq!((values(site, "partial")?, values(site, "atomic")?), ("partial=1".into(), "atomic=2".into()));
    assert!(site.get("/openapi.json")?.json()?["paths"]["/api/v3/write_lp"]["post"].is_object());
    Ok(())
}

#[test]
fn times_within_one_millisecond_are_rejected_over_http_and_udp() -> Result<()> {
    let site = &Site::start()?;
    let create_body = |name| format!("{name} value=1 1700000000000100\n{name} value=2 1700000000000200");
    let response = expect(site, 400, "POST /write", &[], create_body("http")).json()?;
    assert_eq!((&response["accepted"], &response["rejected"][0]["line"]), (&json!(1), &json!(2)));
    UdpSocket::bind("127.0.0.1:0")?.send_to(create_body("udp").as_bytes(), site.weir.udp_address())?;
    eventually("the datagram has arrived", || Ok(values(site, "udp")? == "udp=1"))?;
    assert_eq!(values(site, "http")?, "http=1");
    let rejects = site.rows("/v1/rejects")?;
    assert_eq!(
        rejects.iter().filter(|it| it["cause"].to_string().contains("below the millisecond")).count(),
        2
    );
    Ok(())
}

#[test]
fn webhooks_acknowledge_and_list_unusable_messages_unless_they_are_unauthorized() -> Result<()> {
    const SECRET: &str = "a secret of at least thirty-two bytes";
    let create_uplink = |device: &str, time: &str, uplink: Value| {
        json!({ "end_device_ids": { "device_id": device }, "received_at": time, "uplink_message": uplink })
            .to_string()
    };
    let time = "2025-02-03T04:00:00Z";
    let messages = [
        create_uplink("own", time, json!({ "decoded_payload": { "v": 1 } })),
        create_uplink("own", time, json!({ "frm_payload": "AQ==" })),
        create_uplink("own", time, json!({ "frm_payload": "", "decoded_payload": {} })),
    ];
    let site = &Site::start()?;
    expect(site, 200, "POST /v1/ingest/ttn/", &[], &messages[0]);
    expect(site, 207, "POST /v1/ingest/ttn", &[], &messages[1]);
    assert_eq!(expect(site, 200, "POST /v1/ingest/ttn", &[], &messages[2]).json()?["ignored"], 1);
    expect(site, 207, "POST /v1/ingest/chirpstack/?event=up", &[], "not JSON");
    let rejects = site.rows("/v1/rejects")?;
    assert_eq!(rejects.len(), 3);
    for (reject, cause) in rejects.iter().zip(["invalid JSON", "payload is empty", "no value at"]) {
        assert!(reject["cause"].to_string().contains(cause), "{reject}");
    }
    let output = import_file(site, &messages.join("\n"), &["--mapping", "ttn"])?;
    for phrase in ["1 stored", "1 refused", "line 2:", "1 messages that hold no reading"] {
        assert!(output.contains(phrase), "{output}");
    }

    let site = &Site::start_with(|weir| weir.env("WEIR_AUTH_SECRET", SECRET))?;
    let mut command = std::process::Command::new(support::PROGRAM);
    let token =
        command.env("WEIR_AUTH_SECRET", SECRET).args(["token", "--role", "write", "--sensor", "other"]);
    let header = format!("Bearer {}", String::from_utf8(token.output()?.stdout)?.trim());
    expect(site, 401, "POST /v1/ingest/ttn", &[], &messages[0]);
    expect(site, 403, "POST /v1/ingest/ttn", &[("Authorization", &header)], &messages[0]);
    Ok(())
}
