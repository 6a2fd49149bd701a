//! Reads the printed form. Values and layouts may have any names, and `//` starts a line's comment.

use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json, json};
use tilecall_ir::DType;

use super::{Block, Inst, Names, Op, ScheduledKernel, Type, Types, Value, Values};
use crate::gpu::MOST_BLOCKS;
use crate::{LaunchParam, Site};

type Result<T> = std::result::Result<T, String>;

/// Names that are numbers are not kept.
pub fn parse(text: &str) -> Result<(ScheduledKernel, Names)> {
    let lines = text.lines().map(str::trim).zip(1..);
    let mut lines: Vec<(&str, usize)> =
        lines.filter(|(line, _)| !line.is_empty() && !line.starts_with("//")).collect();
    lines.reverse();
    let (layouts, values, names, params) = Default::default();
    let types = Types::new(1, 1);
    let mut parser = Parser { lines, rest: "", line: 0, layouts, values, names, params, types };
    let function =
        parser.function().map_err(|problem| format!("line {}: {problem}", parser.line))?;
    Ok((function, parser.names))
}

fn is_number(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_digit())
}

struct Parser<'a> {
    /// The lines after the current one, last first.
    lines: Vec<(&'a str, usize)>,
    /// Of this line.
    rest: &'a str,
    line: usize,
    layouts: FxHashMap<&'a str, &'a str>,
    values: FxHashMap<&'a str, Value>,
    names: Names,
    params: Vec<(Value, LaunchParam)>,
    types: Types,
}

fn decode<T: DeserializeOwned>(value: Json) -> Result<T> {
    serde_json::from_value(value).map_err(|error| error.to_string())
}

impl<'a> Parser<'a> {
    fn function(&mut self) -> Result<ScheduledKernel> {
        let mut windows = Vec::new();
        loop {
            self.next_line()?;
            if self.eat("#") {
                let name = self.word()?;
                self.expect("=")?;
                self.names
                    .layouts
                    .extend((!is_number(name)).then(|| (self.rest.into(), name.into())));
                self.layouts.insert(name, std::mem::take(&mut self.rest));
            } else if self.eat("window") {
                windows.push(decode(self.attribute()?)?);
            } else {
                break;
            }
        }
        self.expect("kernel")?;
        let name = decode(self.attribute()?)?;
        self.expect("warps=")?;
        let warps: u32 = decode(self.attribute()?)?;
        if !warps.is_power_of_two() || warps > 32 {
            return Err(format!("a program cannot have {warps} warps"));
        }
        let blocks: u32 = if self.eat("blocks=") { decode(self.attribute()?)? } else { 1 };
        if !blocks.is_power_of_two() || blocks > MOST_BLOCKS {
            return Err(format!("a program cannot have {blocks} blocks"));
        }
        self.types = Types::new(blocks, warps);
        let mut body = self.block(Values::new())?;
        let (values, params): (Vec<Value>, _) = self.params.drain(..).unzip();
        body.params = values.into();
        Ok(ScheduledKernel { name, params, windows, types: self.types.clone(), body })
    }

    /// From its opening brace to its closing one.
    fn block(&mut self, params: Values) -> Result<Block> {
        self.expect("{")?;
        let mut block = Block { params, ..Block::default() };
        loop {
            self.next_line()?;
            if self.eat("}") {
                return Ok(block);
            } else if self.eat("yield") {
                block.yields = self.uses()?;
            } else {
                block.insts.extend(self.inst()?);
            }
        }
    }

    /// Gives nothing for a parameter.
    fn inst(&mut self) -> Result<Option<Inst>> {
        let results = self.definitions()?;
        if !results.is_empty() {
            self.expect("=")?;
        }
        let name = self.word()?;
        if let ("param", &[value]) = (name, &results[..]) {
            let param = decode(self.attribute()?)?;
            self.params.push((value, param));
            return Ok(None);
        }
        let op = match self.rest.chars().next() {
            Some('{') => self.op_with_fields(name)?,
            None | Some('%' | '@' | '(') => {
                decode(name.into()).or_else(|_| decode(json!({ name: {} })))?
            }
            Some(_) => decode(json!({ name: self.attribute()? }))?,
        };
        let args = self.uses()?;
        let site = if self.eat("@") { Some(Site(decode(self.attribute()?)?)) } else { None };
        let mut blocks = Vec::new();
        while self.eat("(") {
            let params = self.definitions()?;
            self.expect(")")?;
            blocks.push(self.block(params)?);
        }
        Ok(Some(Inst { op, args, results, blocks, site }))
    }

    fn op_with_fields(&mut self, op_name: &str) -> Result<Op> {
        self.expect("{")?;
        let mut fields = Map::new();
        while !self.eat("}") {
            let name = self.word()?;
            fields.insert(name.into(), if self.eat("=") { self.attribute()? } else { true.into() });
        }
        let op: Op = decode(json!({ op_name: fields }))?;
        // Serde's own check for unknown fields refuses all those that are flattened twice.
        let known = &json!(op)[op_name];
        match fields.keys().find(|name| known.get(name).is_none()) {
            Some(name) => Err(format!("`{op_name}` has no attribute `{name}`")),
            None => Ok(op),
        }
    }

    fn attribute(&mut self) -> Result<Json> {
        if self.eat("#") {
            let name = self.word()?;
            return Ok((*self.layouts.get(name).ok_or(format!("no layout is `#{name}`"))?).into());
        }
        if self.rest.starts_with(|c: char| c.is_ascii_alphabetic()) {
            return Ok(self.word()?.into());
        }
        let mut stream = serde_json::Deserializer::from_str(self.rest).into_iter::<Json>();
        let value =
            stream.next().ok_or("a value is missing")?.map_err(|error| error.to_string())?;
        self.rest = self.rest[stream.byte_offset()..].trim_start();
        Ok(value)
    }

    fn definitions(&mut self) -> Result<Values> {
        self.list(|this, name| {
            this.expect(":")?;
            let ty = this.ty()?;
            let value = this.types.add(ty);
            this.values.insert(name, value);
            this.names.values.extend((!is_number(name)).then(|| (value, name.into())));
            Ok(value)
        })
    }

    fn uses(&mut self) -> Result<Values> {
        self.list(|this, name| {
            this.values.get(name).copied().ok_or(format!("no value is `%{name}`"))
        })
    }

    fn list(&mut self, item: impl Fn(&mut Self, &'a str) -> Result<Value>) -> Result<Values> {
        let mut values = Values::new();
        while self.eat("%") {
            let name = self.word()?;
            values.push(item(self, name)?);
            self.eat(",");
        }
        Ok(values)
    }

    fn ty(&mut self) -> Result<Type> {
        let dtype = |name| DType::from_name(name).ok_or(format!("`{name}` is no type"));
        Ok(match self.word()? {
            "ring" => Type::Ring,
            "signals" => Type::Signals,
            "map" => Type::TensorMap,
            "flight" => Type::InFlight(dtype(self.word()?)?, decode(self.attribute()?)?),
            "shared" => Type::Shared(dtype(self.word()?)?, decode(self.attribute()?)?),
            "vacant" => Type::Vacant(dtype(self.word()?)?, decode(self.attribute()?)?),
            name if self.rest.starts_with('#') => {
                Type::Registers(dtype(name)?, decode(self.attribute()?)?)
            }
            name => self.types.scalar(dtype(name)?),
        })
    }

    fn next_line(&mut self) -> Result<()> {
        if !self.rest.is_empty() {
            return Err(format!("`{}` is left over", self.rest));
        }
        (self.rest, self.line) = self.lines.pop().ok_or("the text ends too soon")?;
        Ok(())
    }

    fn word(&mut self) -> Result<&'a str> {
        let end = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let (word, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest.trim_start();
        if word.is_empty() { Err(format!("expected a word before `{rest}`")) } else { Ok(word) }
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).inspect(|rest| self.rest = rest.trim_start()).is_some()
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) {
            Ok(())
        } else {
            Err(format!("expected `{text}` before `{}`", self.rest))
        }
    }
}
