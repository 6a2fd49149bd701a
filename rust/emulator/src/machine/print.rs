//! The system calls `vprintf` and `__assertfail`.

use super::memory::{Data, Request};
use super::step::Step;
use super::stop::{Result, Stop};
use crate::FaultKind;
use crate::lanes::ones;
use crate::program::{Space, window};
use crate::types::Int;

/// A conversion such as `%-8.3lf`, without its final letter.
struct Specification<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    size: &'a str,
}

impl<'a> Specification<'a> {
    /// Reads one from the text after a `%`, and returns its letter too.
    fn read(text: &mut &'a str) -> Option<(Self, char)> {
        let mut take = |set: &str| {
            let rest = text.trim_start_matches(|letter| set.contains(letter));
            let taken = &text[..text.len() - rest.len()];
            *text = rest;
            taken
        };
        let number = |digits: &str| digits.parse::<u8>().map_or(0, usize::from);
        let (flags, width) = (take("-+ #0"), number(take("0123456789")));
        let precision = (!take(".").is_empty()).then(|| number(take("0123456789")));
        let size = take("hlz");
        let letter = text.chars().next()?;
        *text = &text[letter.len_utf8()..];
        Some((Self { flags, width, precision, size }, letter))
    }

    fn sign(&self, negative: bool) -> &'static str {
        match negative {
            true => "-",
            false if self.flags.contains('+') => "+",
            false if self.flags.contains(' ') => " ",
            false => "",
        }
    }

    fn pad(&self, prefix: &str, body: &str, zeros_allowed: bool) -> String {
        let width = self.width.saturating_sub(prefix.len());
        if self.flags.contains('-') {
            format!("{prefix}{body:<width$}")
        } else if zeros_allowed && self.flags.contains('0') {
            format!("{prefix}{body:0>width$}")
        } else {
            format!("{:>1$}", format!("{prefix}{body}"), self.width)
        }
    }

    fn integer(&self, letter: char, bits: u64) -> String {
        let width = match self.size {
            _ if letter == 'p' => 64,
            "" => 32,
            "h" => 16,
            "hh" => 8,
            _ => 64,
        };
        let value = Int::new(width, matches!(letter, 'd' | 'i')).value(bits);
        let (marked, least) = (self.flags.contains('#') && value != 0, self.precision.unwrap_or(1));
        let (prefix, digits) = match letter {
            'd' | 'i' => (self.sign(value < 0), format!("{:0least$}", value.abs())),
            'u' => ("", format!("{value:0least$}")),
            'o' => (if marked { "0" } else { "" }, format!("{value:0least$o}")),
            'X' => (if marked { "0X" } else { "" }, format!("{value:0least$X}")),
            _ => (if marked || letter == 'p' { "0x" } else { "" }, format!("{value:0least$x}")),
        };
        self.pad(prefix, &digits, self.precision.is_none())
    }

    fn float(&self, letter: char, value: f64) -> String {
        let (magnitude, precision) = (value.abs(), self.precision.unwrap_or(6));
        let scientific = |precision: usize| {
            let text = format!("{magnitude:.precision$e}");
            let (digits, exponent) = text.split_once('e').unwrap_or_default();
            (digits.to_owned(), exponent.parse::<i32>().unwrap_or_default())
        };
        let trimmed = |digits: String| match digits.contains('.') && !self.flags.contains('#') {
            true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
            false => digits,
        };
        let body = match letter.to_ascii_lowercase() {
            _ if value.is_nan() => "nan".to_owned(),
            _ if value.is_infinite() => "inf".to_owned(),
            'f' => format!("{magnitude:.precision$}"),
            'e' => {
                let (digits, exponent) = scientific(precision);
                format!("{digits}e{exponent:+03}")
            }
            _ => match (precision.max(1) as i32, scientific(precision.max(1) - 1)) {
                (digits, (_, exponent)) if (-4..digits).contains(&exponent) => {
                    trimmed(format!("{magnitude:.*}", (digits - 1 - exponent) as usize))
                }
                (_, (digits, exponent)) => format!("{}e{exponent:+03}", trimmed(digits)),
            },
        };
        let body = if letter.is_ascii_uppercase() { body.to_uppercase() } else { body };
        self.pad(self.sign(value.is_sign_negative()), &body, value.is_finite())
    }
}

impl Step<'_, '_> {
    fn fetch(&mut self, lane: usize, address: u64, length: usize) -> Result<u64> {
        let place = self.locate(Request::read(Space::Generic, length), address, lane)?;
        let data = self.block.memory.read(place, length);
        if data.undefined != 0 {
            let message = format!("the call reads an undefined value at {place}");
            return Err(Stop::new(FaultKind::Uninitialized, message).lane(lane));
        }
        Ok(data.bits as u64)
    }

    fn parameter(&mut self, lane: usize, offset: u32, length: usize) -> Result<u64> {
        self.fetch(lane, window::LOCAL + u64::from(offset), length)
    }

    fn string(&mut self, lane: usize, address: u64) -> Result<String> {
        if address == 0 {
            return Ok("(null)".into());
        }
        let mut bytes = Vec::new();
        while let byte @ 1.. = self.fetch(lane, address + bytes.len() as u64, 1)? {
            bytes.push(byte as u8);
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The text, and how many arguments it took.
    fn format(&mut self, lane: usize, format: &str, mut cursor: u64) -> Result<(String, u32)> {
        let (mut text, mut rest, mut count) = (String::new(), format, 0);
        while let Some((plain, after)) = rest.split_once('%') {
            text += plain;
            rest = after;
            let conversion = Specification::read(&mut rest);
            let Some((specification, letter)) =
                conversion.filter(|(_, letter)| "%csdiuoxXpfFeEgG".contains(*letter))
            else {
                let message = format!("the emulator does not know a conversion in {format:?}");
                return Err(Stop::new(FaultKind::BadOperand, message).lane(lane));
            };
            if letter == '%' {
                text.push('%');
                continue;
            }
            let is_narrow = "cdiuoxX".contains(letter) && !specification.size.contains(['l', 'z']);
            let length: u64 = if is_narrow { 4 } else { 8 };
            let address = cursor.wrapping_add(cursor.wrapping_neg() % length);
            let bits = self.fetch(lane, address, length as usize)?;
            (cursor, count) = (address + length, count + 1);
            text += &match letter {
                'c' => specification.pad("", &char::from(bits as u8).to_string(), false),
                's' => {
                    let (string, most) = (self.string(lane, bits)?, specification.precision);
                    let shown: String = string.chars().take(most.unwrap_or(usize::MAX)).collect();
                    specification.pad("", &shown, false)
                }
                'f' | 'F' | 'e' | 'E' | 'g' | 'G' => {
                    specification.float(letter, f64::from_bits(bits))
                }
                _ => specification.integer(letter, bits),
            };
        }
        Ok((text + rest, count))
    }

    pub fn print(&mut self, format: u32, arguments: u32, result: Option<u32>) -> Result<()> {
        for lane in ones(self.lanes) {
            let format = self.parameter(lane, format, 8)?;
            let (format, arguments) =
                (self.string(lane, format)?, self.parameter(lane, arguments, 8)?);
            let (text, count) = self.format(lane, &format, arguments)?;
            if let Some(print) = self.block.launch.print {
                print(&text);
            }
            if let Some(result) = result {
                let place = self.locate(Request::write(Space::Local, 4), result.into(), lane)?;
                self.block.memory.write(place, 4, Data::defined(count.into()));
            }
        }
        Ok(())
    }

    pub fn fail_assertion(&mut self, strings: [u32; 3], line: u32) -> Result<()> {
        let lane = self.lanes.trailing_zeros() as usize;
        let [message, file, function] = strings
            .map(|offset| self.parameter(lane, offset, 8).and_then(|at| self.string(lane, at)));
        let line = self.parameter(lane, line, 4)?;
        let message = format!("{}:{line}: {}: assertion `{}` failed", file?, function?, message?);
        Err(Stop::new(FaultKind::Assertion, message))
    }
}
