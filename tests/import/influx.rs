//! InfluxDB's exports get the names that its line protocol gets.

use anyhow::Result;

use crate::support::Site;

/// What a device would have sent.
const LIVE_POINTS: &str = "tank,location=Top\\ Field,unit=a\\,b level=1.5,open=true,note=\"12\" 1710406800000000000\n\
    flow,sensor=pump value=3i 1710410400000000000\n";

#[test]
fn every_csv_dialect_is_identical_to_the_live_points() -> Result<()> {
    let site = Site::start()?;
    site.post("/write", LIVE_POINTS)?.success()?;
    let annotate = |datatype: &str, tags: &str| {
        let tag_count = tags.split(',').count();
        format!(
            "#group,false,false,true,false,false,true,true{}\r\n#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,{datatype},string,string{}\r\n\
             #default,_result,,,,,,{}\r\n,result,table,_start,_time,_value,_field,_measurement,{tags}\r\n",
            ",true".repeat(tag_count),
            ",string".repeat(tag_count),
            ",".repeat(tag_count)
        )
    };
    let tank_table = |datatype, value: &str| {
        annotate(datatype, "unit,location")
            + &format!(",,0,2024-01-01T00:00:00Z,2024-03-14T09:00:00Z,{value},tank,\"a,b\",Top Field\r\n\r\n")
    };
    let annotated = tank_table("double", "1.5,level")
        + &tank_table("boolean", "true,open")
        + &tank_table("string", "12,note")
        + &annotate("long", "sensor")
        + ",,3,2024-01-01T00:00:00Z,2024-03-14T10:00:00Z,3,value,flow,pump\r\n";
    let pivoted = "#group,false,false,false,true,true,true,false,false\n\
        #datatype,string,long,dateTime:RFC3339,string,string,string,double,string\n#default,_result,,,tank,,,,\n\
        ,result,table,_time,_measurement,location,unit,level,note\n,,0,2024-03-14T09:00:00Z,,Top Field,\"a,b\",1.5,12\n";
    let unannotated = ",result,table,_time,_value,_field,_measurement,sensor\n,_result,0,2024-03-14T10:00:00Z,3,value,flow,pump\n";
    let grouped = "name,tags,time,level,open,value\nflow,\"location=,sensor=pump,unit=\",1710410400000000000,,,3\n\
        name,tags,time,level,open,value\ntank,\"location=Top Field,sensor=,unit=a,b\",1710406800000000000,1.5,true,\n";
    let escaped = "name,tags,time,level\ntank,\"location=Top\\ Field,unit=a\\,b\",2024-03-14T09:00:00Z,1.5\n";
    let ungrouped = "name,time,level,location,unit\ntank,1710406800000000000,1.5,Top Field,\"a,b\"\n";
    for (file, flags, value_count) in [
        (&*annotated, "", 4),
        (pivoted, "", 2),
        (unannotated, "", 1),
        (grouped, "", 3),
        (escaped, "", 1),
        (ungrouped, "--sensor-column location --sensor-column unit", 1),
        ("name,time,sensor,value\nflow,1710410400000000000,pump,3\n", "", 1),
    ] {
        site.import(file, flags)?.says(true, &[&format!("0 new, {value_count} identical, 0 changed")]);
    }
    site.import(ungrouped, "")?.says(
        false,
        &["\"unit\" are tags or fields", "--sensor-column \"location\" --sensor-column \"unit\""],
    );
    site.import(format!("{unannotated}\n,error,reference\n,out of memory,\n"), "")?
        .says(false, &["out of memory", "Nothing was written"]);
    site.import(",result,table,_start,_value,_field,_measurement\n,,0,2024-03-14T10:00:00Z,3,v,m\n", "")?
        .says(false, &["has no time"]);
    site.check("db=farm,sensor=pump", unannotated, "--db farm", &["2024-03-14T10:00:00 flow=3"])?;
    site.check(
        "pump-7",
        "name,time,v\npump-7,1710410400,2\n",
        "--sensor-column name",
        &["2024-03-14T10:00:00 v=2"],
    )?;
    Ok(())
}

#[test]
fn the_servers_sensor_tags_name_the_sensors_and_decide_what_conflicts() -> Result<()> {
    let site = Site::start_with_config("[line_protocol]\nsensor_tags = ['node']")?;
    let export = "name,tags,time,t\nair,\"firmware=2,node=n1\",1710406800000000000,5\n";
    site.check("n1", export, "", &["2024-03-14T09:00:00 air:t=5"])?;
    site.import("air,node=n2,probe=a t=1 1710406800\nair,node=n2,probe=b t=2 1710406800\n", "")?
        .says(false, &["lines 1 and 2", "sensor \"n2\""]);
    Ok(())
}

#[test]
fn several_retention_policies_are_a_question() -> Result<()> {
    let site = Site::start()?;
    let export = "# DDL\nCREATE DATABASE weir WITH NAME raw\n# DML\n# CONTEXT-DATABASE:weir\n# CONTEXT-RETENTION-POLICY:raw\n\
        m,sensor=s v=1 1710406860000000000\n# CONTEXT-DATABASE:weir\n# CONTEXT-RETENTION-POLICY:hourly\n\
        m,sensor=s v=1.5 1710406800000000000\n# CONTEXT-RETENTION-POLICY:unused\n";
    for flags in ["", "--on-conflict replace", "--rp daily"] {
        site.import(export, flags)?.says(false, &["\"hourly\", \"raw\"", "--rp", "Nothing was written"]);
    }
    site.check("s", export, "--rp raw", &["2024-03-14T09:01:00 m:v=1"])?
        .says(true, &["left out by --rp: line 9"]);
    Ok(())
}

#[test]
fn a_number_that_may_be_a_tag_is_a_question() -> Result<()> {
    let site = Site::start()?;
    site.post("/write", "m,slaveId=7 v=1.5 1710406800000000000\n")?.success()?;
    let named = "name,time,slaveId,v\nm,1710406800000000000,7,1.5\n";
    let repeated = "name,time,bay,v\nm,1710406800000000000,3,1.5\nm,1710406860000000000,3,2.5\n";
    for (file, flag) in [(named, "--sensor-column \"slaveId\""), (repeated, "--sensor-column \"bay\"")] {
        site.import(file, "")?.says(false, &["tags or fields", flag, "Nothing was written"]);
    }
    site.import(named, "--sensor-column slaveId")?.says(true, &["0 new, 1 identical"]);
    site.import(named, "--sensor-column slaveId --sensor-column v")?.says(false, &["no column is left"]);
    site.import(repeated, "--value-column bay")?.says(true, &["4 new"]);
    Ok(())
}
