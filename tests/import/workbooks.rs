//! Workbooks, which `workbooks/generate.py` wrote.

use anyhow::Result;

use crate::support::Site;

#[test]
fn typed_cells_are_read_from_every_workbook_format() -> Result<()> {
    let site = Site::start()?;
    let expected = [
        "2024-03-14T09:00:00 Level=1.234",
        "2024-03-14T09:00:00 Lot=\"007\"",
        "2024-03-14T09:00:00 Pump=1",
        "2024-03-14T09:10:00.500 Level=2.5",
        "2024-03-14T09:10:00.500 Lot=\"0012\"",
        "2024-03-14T09:10:00.500 Pump=0",
        "2024-03-14T09:20:00 Lot=\"0013\"",
    ];
    let workbooks: [(&str, &[u8]); 3] = [
        ("xlsx", include_bytes!("workbooks/log.xlsx")),
        ("1904", include_bytes!("workbooks/log-1904.xlsx")),
        ("xls", include_bytes!("workbooks/log.xls")),
    ];
    for (sensor, workbook) in workbooks {
        site.import(workbook, &format!("--sensor {sensor}"))?.says(false, &["line 4", "--tz"]);
        site.import(&workbook[..workbook.len() / 2], "--sensor cut --tz UTC")?
            .says(false, &["Nothing was written"]);
        site.check(sensor, workbook, &format!("--sensor {sensor} --tz UTC"), &expected)?
            .says(true, &["sheet \"Log\"", "line 3"]);
    }
    Ok(())
}

#[test]
fn several_sheets_are_a_question_and_merged_cells_apply_to_each_row() -> Result<()> {
    let site = Site::start()?;
    let workbook = include_bytes!("workbooks/stations.xlsx");
    site.import(workbook, "--tz UTC")?.says(false, &["\"North\", \"South\"", "--sheet"]);
    site.import(workbook, "--tz UTC --sheet West")?.says(false, &["no sheet \"West\""]);
    site.check("south", workbook, "--tz UTC --sheet 2", &["2024-03-15T00:00:00 Rain=7"])?;
    assert_eq!(site.values("north")?, [""; 0]);
    let expected = ["2024-03-14T09:30:00 Rain=0.5", "2024-03-14T23:59:59 Rain=1"];
    site.check("north", workbook, "--tz UTC --sheet north --sheet South", &expected)?
        .says(true, &["2 new", "1 identical"]);
    Ok(())
}

#[test]
fn a_formula_without_a_saved_result_is_no_silent_gap() -> Result<()> {
    let site = Site::start()?;
    let workbook = include_bytes!("workbooks/formula.xlsx");
    site.import(workbook, "--sensor s --tz UTC")?.says(false, &["line 2: the formula under \"Metres\""]);
    site.check("s", workbook, "--sensor s --tz UTC --ignore Metres", &["2024-03-14T09:00:00 Feet=10"])?;
    Ok(())
}
