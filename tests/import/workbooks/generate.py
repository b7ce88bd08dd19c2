"""Writes the workbooks that tests/import/workbooks.rs reads. Needs openpyxl and xlwt."""

from datetime import date, datetime, time

import openpyxl
import xlwt
from openpyxl.utils.datetime import CALENDAR_MAC_1904

LOG = [
    ["Well 4, March"],
    [],
    ["Time", "Level", "Pump", "Lot"],
    [datetime(2024, 3, 14, 9, 0), 1.234, True, "007"],
    [datetime(2024, 3, 14, 9, 10, 0, 500000), "2,5", False, "0012"],
    [datetime(2024, 3, 14, 9, 20), "#N/A", None, "0013"],
    ["Total", 3.734],
]


def add_sheet(workbook, title, rows):
    sheet = workbook.create_sheet(title)
    for row in rows:
        sheet.append(row)
    return sheet


def create_workbook():
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    return workbook


for name, epoch in [("log.xlsx", None), ("log-1904.xlsx", CALENDAR_MAC_1904)]:
    workbook = create_workbook()
    workbook.epoch = epoch or workbook.epoch
    add_sheet(workbook, "Notes", [["Read me"], ["Levels are in metres"]])
    add_sheet(workbook, "Log", LOG)
    workbook.save(name)

workbook = create_workbook()
north = add_sheet(workbook, "North", [
    ["Station", "Date", "Time", "Rain"],
    ["north", date(2024, 3, 14), time(9, 30), 0.5],
    [None, None, time(23, 59, 59), 1],
])
north.merge_cells("A2:A3")
north.merge_cells("B2:B3")
add_sheet(workbook, "South", [["Station", "Date", "Rain"], ["south", date(2024, 3, 15), 7]])
workbook.save("stations.xlsx")

workbook = create_workbook()
add_sheet(workbook, "Log", [["Time", "Feet", "Metres"], [datetime(2024, 3, 14, 9, 0), 10, "=B2*0.3048"]])
workbook.save("formula.xlsx")

workbook = xlwt.Workbook()
sheet = workbook.add_sheet("Log")
for row_index, row in enumerate(LOG):
    for column_index, value in enumerate(row):
        style = xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm:ss" if isinstance(value, datetime) else "General")
        if isinstance(value, datetime):
            value = (value - datetime(1899, 12, 30)).total_seconds() / 86400
        sheet.write(row_index, column_index, value, style)
workbook.save("log.xls")
