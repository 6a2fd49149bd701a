//! Splits PTX into tokens, and reads operands from them.

use super::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A name, a number, a directive, or an opcode with all its modifiers.
    Word(&'a str),
    Quoted,
    Mark(char),
    End,
}

#[derive(Clone, Debug)]
pub enum Operand<'a> {
    Name(&'a str),
    /// `!p`
    Not(&'a str),
    /// `name+4`
    Offset(&'a str, u64),
    Integer(u64),
    Single(u32),
    Double(f64),
    /// `[name+4]` or `[4]`
    Address(Option<&'a str>, u64),
    /// `[map, {x, y}]`
    Tensor(Box<Operand<'a>>, Vec<Operand<'a>>),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `(a, b)`
    List(Vec<Operand<'a>>),
    /// `a|b`
    Both(&'a str, &'a str),
}

pub struct Lexer<'a> {
    rest: &'a str,
    next: Token<'a>,
    next_line: u32,
    /// The line of the token last taken.
    pub line: u32,
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a str) -> Self {
        let mut lexer = Self { rest: source, next: Token::End, next_line: 1, line: 1 };
        lexer.take();
        lexer
    }

    pub fn take(&mut self) -> Token<'a> {
        self.line = self.next_line;
        let following = self.scan();
        std::mem::replace(&mut self.next, following)
    }

    fn cut(&mut self, length: usize) -> &'a str {
        let (head, rest) = self.rest.split_at(length);
        self.rest = rest;
        head
    }

    fn scan(&mut self) -> Token<'a> {
        loop {
            let rest = self.rest;
            let skipped = match rest.as_bytes() {
                [] => return Token::End,
                [b' ' | b'\t' | b'\r' | b'\n', ..] => 1,
                [b'/', b'/', ..] => rest.find('\n').unwrap_or(rest.len()),
                [b'/', b'*', ..] => rest.find("*/").map_or(rest.len(), |end| end + 2),
                [b'"', ..] => {
                    self.cut(rest[1..].find(['"', '\n']).map_or(rest.len(), |end| end + 2));
                    return Token::Quoted;
                }
                bytes => {
                    return match word_length(bytes) {
                        0 => {
                            let mark = rest.chars().next().unwrap_or_default();
                            self.cut(mark.len_utf8());
                            Token::Mark(mark)
                        }
                        length => Token::Word(self.cut(length)),
                    };
                }
            };
            self.next_line +=
                self.cut(skipped).bytes().filter(|&byte| byte == b'\n').count() as u32;
        }
    }

    /// Skips what remains of a directive that ends with its line.
    pub fn skip_line(&mut self) {
        while self.next_line == self.line && self.next != Token::End {
            self.take();
        }
    }

    /// Skips up to and including `mark`.
    pub fn skip_past(&mut self, mark: char) -> Result<()> {
        while !self.eat(mark) {
            if self.take() == Token::End {
                return Err(format!("expected `{mark}` before the end"));
            }
        }
        Ok(())
    }

    pub fn eat(&mut self, mark: char) -> bool {
        self.eat_token(Token::Mark(mark))
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.eat_token(Token::Word(word))
    }

    fn eat_token(&mut self, token: Token<'_>) -> bool {
        let found = self.next == token;
        if found {
            self.take();
        }
        found
    }

    pub fn expect(&mut self, mark: char) -> Result<()> {
        match self.take() {
            Token::Mark(found) if found == mark => Ok(()),
            found => Err(unexpected(&format!("`{mark}`"), found)),
        }
    }

    pub fn word(&mut self) -> Result<&'a str> {
        match self.take() {
            Token::Word(word) => Ok(word),
            found => Err(unexpected("a name or a number", found)),
        }
    }

    /// A size, a count or an alignment.
    pub fn count(&mut self) -> Result<u32> {
        let word = self.word()?;
        let count = integer(word).filter(|&count| count <= 1 << 24);
        count.map(|count| count as u32).ok_or_else(|| format!("`{word}` is not a usable count"))
    }

    /// Items between commas, up to and including `close`.
    pub fn list<T>(
        &mut self,
        close: char,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(',')?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn operand(&mut self) -> Result<Operand<'a>> {
        if self.eat('{') {
            self.list('}', Self::scalar).map(Operand::Vector)
        } else if self.eat('(') {
            self.list(')', Self::scalar).map(Operand::List)
        } else if self.eat('[') {
            let mut address = match self.scalar()? {
                Operand::Name(name) => Operand::Address(Some(name), 0),
                Operand::Offset(name, offset) => Operand::Address(Some(name), offset),
                Operand::Integer(offset) => Operand::Address(None, offset),
                _ => return Err("malformed address".into()),
            };
            if self.eat(',') {
                self.expect('{')?;
                address = Operand::Tensor(Box::new(address), self.list('}', Self::scalar)?);
            }
            self.expect(']').map(|()| address)
        } else {
            self.scalar()
        }
    }

    pub fn scalar(&mut self) -> Result<Operand<'a>> {
        if self.eat('!') {
            return self.word().map(Operand::Not);
        }
        let negative = self.eat('-');
        let word = self.word()?;
        if negative || word.starts_with(|first: char| first.is_ascii_digit()) {
            number(word, negative).ok_or_else(|| format!("`{word}` is not a number"))
        } else if self.eat('|') {
            Ok(Operand::Both(word, self.word()?))
        } else {
            Ok(self.offset()?.map_or(Operand::Name(word), |offset| Operand::Offset(word, offset)))
        }
    }

    /// `+ 4` or `+ -4`, if one follows.
    pub fn offset(&mut self) -> Result<Option<u64>> {
        if !self.eat('+') {
            return Ok(None);
        }
        let negative = self.eat('-');
        match number(self.word()?, negative) {
            Some(Operand::Integer(offset)) => Ok(Some(offset)),
            _ => Err("an offset must be an integer".into()),
        }
    }
}

pub fn unexpected(wanted: &str, found: Token<'_>) -> String {
    match found {
        Token::Word(word) => format!("expected {wanted}, found `{word}`"),
        Token::Mark(mark) => format!("expected {wanted}, found `{mark}`"),
        Token::Quoted => format!("expected {wanted}, found a string"),
        Token::End => format!("expected {wanted} before the end"),
    }
}

fn word_length(bytes: &[u8]) -> usize {
    let mut length = 0;
    loop {
        length += match bytes[length..] {
            // `.reg.pred` is two directives, while `mov.pred` is one opcode.
            [b'.', ..] if length > 0 && bytes[0] == b'.' => return length,
            [b':', b':', ..] => 2,
            [b'_' | b'$' | b'%' | b'.', ..] => 1,
            [byte, ..] if byte.is_ascii_alphanumeric() => 1,
            _ => return length,
        };
    }
}

fn integer(word: &str) -> Option<u64> {
    let word = word.strip_suffix('U').unwrap_or(word);
    match word.as_bytes() {
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&word[2..], 16).ok(),
        [b'0', b'b' | b'B', ..] => u64::from_str_radix(&word[2..], 2).ok(),
        [b'0', ..] => u64::from_str_radix(word, 8).ok(),
        _ => word.parse().ok(),
    }
}

fn number(word: &str, negative: bool) -> Option<Operand<'static>> {
    let double = |value: f64| Operand::Double(if negative { -value } else { value });
    match word.as_bytes() {
        [b'0', b'f' | b'F', digits @ ..] if digits.len() == 8 => {
            let bits = u32::from_str_radix(&word[2..], 16).ok()?;
            Some(Operand::Single(bits ^ u32::from(negative) << 31))
        }
        [b'0', b'd' | b'D', digits @ ..] if digits.len() == 16 => {
            u64::from_str_radix(&word[2..], 16).ok().map(f64::from_bits).map(double)
        }
        _ if word.contains('.') => word.parse().ok().map(double),
        _ => integer(word).map(|n| Operand::Integer(if negative { n.wrapping_neg() } else { n })),
    }
}
