//! Works out from a file's own dates whether the day, the month or the year comes first.

use std::fmt;

use jiff::civil::Date;

use super::stamp;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

use DateOrder::{Dmy, Mdy, Ymd};

const ORDERS: [DateOrder; 3] = [Dmy, Mdy, Ymd];

impl fmt::Display for DateOrder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(["day/month/year", "month/day/year", "year/month/day"][*self as usize])
    }
}

impl DateOrder {
    pub fn date(self, [first, second, third]: [i16; 3]) -> Option<Date> {
        match self {
            Dmy => stamp::date(third, second, first),
            Mdy => stamp::date(third, first, second),
            Ymd => stamp::date(first, second, third),
        }
    }

    /// What a heading such as `Date (MM/DD/YYYY)` or `TT.MM.JJ` declares.
    pub fn in_heading(heading: &str) -> Option<Self> {
        let lower = heading.to_lowercase();
        let words: Vec<&str> = lower.split(|c: char| !c.is_alphabetic()).collect();
        words.windows(3).find_map(|words| match words {
            ["d" | "dd" | "tt" | "jj", "m" | "mm", "yy" | "yyyy" | "jj" | "jjjj" | "aa" | "aaaa"] => {
                Some(Dmy)
            }
            ["m" | "mm", "d" | "dd", "yy" | "yyyy"] => Some(Mdy),
            ["yy", "mm", "dd"] => Some(Ymd),
            _ => None,
        })
    }
}

#[derive(Default)]
pub struct Evidence {
    /// For each order, the first date that can't be in it.
    against: [Option<String>; 3],
    /// For each order, whether some date can be in no other.
    required: [bool; 3],
    /// The first date that reads as different days.
    ambiguous: Option<String>,
    last: Option<[i16; 3]>,
    pub declared: Option<DateOrder>,
}

impl Evidence {
    pub fn observe(
        &mut self,
        parts: [i16; 3],
        year_may_lead: bool,
        this_year: i16,
        shown: impl Fn() -> String,
    ) {
        let last = self.last.replace(parts);
        if last == Some(parts) {
            return;
        }
        let mut dates = ORDERS.map(|order| order.date(parts));
        dates[Ymd as usize].take_if(|date| !year_may_lead || date.year() > this_year);
        let possible = dates.iter().flatten().count();
        // A logger goes on to the next day, not to the same day of the next year.
        let skips_a_year = |order: DateOrder, date: Date| {
            let before = last.and_then(|last| order.date(last));
            year_may_lead && before.is_some_and(|it| (it.month(), it.day()) == (date.month(), date.day()))
        };
        for (order, date) in ORDERS.into_iter().zip(dates).filter(|_| possible > 0) {
            self.required[order as usize] |= possible == 1 && date.is_some();
            if date.is_none_or(|date| possible > 1 && skips_a_year(order, date)) {
                self.against[order as usize].get_or_insert_with(&shown);
            }
        }
        let mut open = ORDERS.iter().filter(|order| self.allows(**order)).map(|order| dates[*order as usize]);
        if open.next().is_some_and(|first| open.any(|other| other != first)) {
            self.ambiguous.get_or_insert_with(shown);
        }
    }

    fn allows(&self, order: DateOrder) -> bool {
        self.against[order as usize].is_none()
    }

    /// Whether reading more dates could settle what these leave open.
    pub fn is_open(&self) -> bool {
        self.ambiguous.is_some() && ORDERS.iter().filter(|order| self.allows(**order)).count() > 1
    }

    /// `None` if no date so far depends on the order.
    pub fn decide(&self, flag: Option<DateOrder>) -> Result<Option<DateOrder>, String> {
        if let Some(order) = flag {
            return match &self.against[order as usize] {
                Some(date) if !self.required[order as usize] && self.required.contains(&true) => Err(
                    format!("{date} is not {order}, as --date-order says; the other dates would be misread"),
                ),
                _ => Ok(flag),
            };
        }
        let allowed: Vec<DateOrder> = ORDERS.into_iter().filter(|order| self.allows(*order)).collect();
        match (allowed.as_slice(), &self.ambiguous, &self.against) {
            ([only], ..) => Ok(Some(*only)),
            ([], _, [Some(not_dmy), Some(not_mdy), _]) => Err(format!(
                "the dates are in different orders: {not_dmy} is not {Dmy} and {not_mdy} is not {Mdy}; \
                 pass --date-order dmy or --date-order mdy, and the others will be refused"
            )),
            _ if self.declared.is_some_and(|order| self.allows(order)) => Ok(self.declared),
            ([one, other, ..], Some(date), _) => {
                let flag = |order| format!("--date-order {order:?}").to_lowercase();
                Err(format!(
                    "{date} is ambiguous: it could be {one} or {other}, and no other date settles it; \
                     pass {} or {}",
                    flag(one),
                    flag(other)
                ))
            }
            _ => Ok(None),
        }
    }
}
