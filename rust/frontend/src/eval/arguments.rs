//! The arguments of one call, and which parameter each is for.

use crate::Error;
use crate::error::Result;
use crate::object::Object;
use crate::syntax::Passing;

#[derive(Default)]
pub struct Arguments {
    pub positional: Vec<Object>,
    pub keywords: Vec<(String, Object)>,
}

impl Arguments {
    pub fn positional(positional: Vec<Object>) -> Self {
        Self { positional, keywords: Vec::new() }
    }

    /// Matches arguments to parameters as Python does. Those not given are `None`.
    pub fn bind(
        self,
        function: &str,
        parameters: &[(&str, Passing)],
    ) -> Result<Vec<Option<Object>>> {
        let given = self.positional.len();
        let mut positional = self.positional.into_iter();
        let mut bound = Vec::new();
        for (_, passing) in parameters {
            bound.push(match passing {
                Passing::Position | Passing::Either => positional.next(),
                Passing::Rest => Some(Object::tuple(positional.by_ref().collect())?),
                Passing::Keyword => None,
            });
        }
        let usage = || usage(function, parameters);
        if positional.len() > 0 {
            let most = given - positional.len();
            let message =
                format!("`{function}` takes {most} positional arguments, but got {given}");
            return Err(Error::invalid(message, usage()));
        }
        let by_name = |passing| matches!(passing, Passing::Either | Passing::Keyword);
        for (keyword, value) in self.keywords {
            let found =
                parameters.iter().position(|&(name, passing)| name == keyword && by_name(passing));
            let Some(at) = found else {
                let message = format!("`{function}` has no parameter `{keyword}`");
                return Err(Error::unknown(
                    message,
                    &keyword,
                    parameters.iter().map(|(name, _)| name),
                    usage(),
                ));
            };
            if bound[at].replace(value).is_some() {
                return Err(Error::invalid(format!("`{function}` got `{keyword}` twice"), usage()));
            }
        }
        Ok(bound)
    }

    pub fn missing(function: &str, parameter: &str, parameters: &[(&str, Passing)]) -> Error {
        Error::invalid(
            format!("`{function}` needs the argument `{parameter}`"),
            usage(function, parameters),
        )
    }
}

fn usage(function: &str, parameters: &[(&str, Passing)]) -> String {
    let star = |passing| if passing == Passing::Rest { "*" } else { "" };
    let names: Vec<_> =
        parameters.iter().map(|&(name, passing)| format!("{}{name}", star(passing))).collect();
    format!("it is called as `{function}({})`", names.join(", "))
}
