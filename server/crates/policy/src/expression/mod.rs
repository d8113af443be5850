//! A condition on a call, in CEL. The `cel` crate parses and runs it. What is here makes it fail
//! closed on a caller's JSON, and bounds its cost.

mod compile;
mod cost;
mod number;
mod operators;
mod values;

use std::sync::{Arc, LazyLock};

use cel::common::types::CelString;
use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions, Value};
use serde::Deserialize;
use serde_json::value::RawValue;

use self::operators::Regex;
use self::values::{CALLER_FIELDS, Names, Reads};
use chio_types::caller::CallerFacts;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    // A limit gives each evaluation the frame in which the library polls `cost::is_spent`.
    env.set_options(RuntimeOptions::default().with_max_iterations(cost::LIMIT));
    let declared = env.add_extension(cel::extensions::strings);
    let declared = declared.and_then(|()| operators::declare(&mut env));
    declared.expect("each function is declared once");
    Arc::new(env)
});

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Expression {
    /// As written, on one line.
    pub text: String,
    tree: IdedExpr,
    /// The variables `@regex0`, `@regex1` and so on.
    regexes: Vec<Regex>,
    reads: Option<Reads>,
    names: Names,
    reads_caller: CallerReads,
    /// Even small arguments can then take it to its limit.
    pub has_nested_loops: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum CallerReads {
    #[default]
    Nothing,
    /// Only as in `caller.groups`, which fails where that field is absent.
    Fields,
    Otherwise,
}

/// The variables of an expression.
pub(crate) struct Variables<'a> {
    pub args: &'a RawValue,
    pub tool: &'a str,
    pub server: &'a str,
    pub caller: &'a CallerFacts,
}

/// Why an expression is neither true nor false. None of these quotes a value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("it needs the key `{0}`, which is missing")]
    MissingKey(String),
    #[error("it needs a key that is missing")]
    MissingOtherKey,
    #[error("a value has another type than it expects{0}")]
    OtherType(String),
    #[error("a key that it reads is repeated")]
    RepeatedKey,
    #[error("a key that it reads is there in another letter case")]
    OtherCase,
    #[error("it goes over the limit of {} steps", cost::LIMIT)]
    TooCostly,
    #[error("it gives neither true nor false")]
    NotACondition,
    #[error("{0}")]
    Told(String),
    #[error("it fails on these arguments")]
    Other,
}

const TOLD: &str = "@told";

/// An error whose message the caller is shown. Those of the library quote values.
fn told(message: &str) -> ExecutionError {
    ExecutionError::function_error(TOLD, message)
}

impl Expression {
    pub(crate) fn holds(&self, variables: &Variables<'_>) -> Result<bool, Failure> {
        self.holds_for(variables, &CALLER_FIELDS)
    }

    /// Whether its result is the same for any name, groups and roles of the caller. To read an absent
    /// field fails, and `||` and `&&` drop a failure only if their other side decides alone.
    pub(crate) fn is_decided_by_the_principal(&self, variables: &Variables<'_>) -> bool {
        match self.reads_caller {
            CallerReads::Nothing => true,
            CallerReads::Fields => {
                !variables.caller.principal.is_empty()
                    && self.holds_for(variables, &["principal"]).is_ok()
            }
            CallerReads::Otherwise => false,
        }
    }

    fn holds_for(
        &self,
        variables: &Variables<'_>,
        caller_fields: &[&str],
    ) -> Result<bool, Failure> {
        cost::begin();
        let result = self.evaluate(variables, caller_fields);
        // `||` and `&&` can swallow the error of the step that went over the limit.
        match cost::is_spent() {
            true => Err(Failure::TooCostly),
            false => result,
        }
    }

    fn evaluate(&self, variables: &Variables<'_>, caller_fields: &[&str]) -> Result<bool, Failure> {
        let mut context = Context::with_env(ENV.clone());
        context.set_interrupt(&cost::is_spent);
        if let Some(reads) = &self.reads {
            let args = values::of_arguments(variables.args, reads, &self.names)?;
            context.add_variable_as_val("args", args);
        }
        if self.reads_caller != CallerReads::Nothing {
            context
                .add_variable_as_val("caller", values::of_caller(variables.caller, caller_fields));
        }
        context.add_variable_as_val("tool", Box::new(CelString::from(variables.tool)));
        context.add_variable_as_val("server", Box::new(CelString::from(variables.server)));
        for (index, regex) in self.regexes.iter().enumerate() {
            context.add_variable_as_val(Regex::variable(index), Box::new(regex.clone()));
        }
        match Value::resolve(&self.tree, &context) {
            Ok(Value::Bool(holds)) => Ok(holds),
            Ok(_) => Err(Failure::NotACondition),
            Err(error) => Err(self.failure(error)),
        }
    }

    fn failure(&self, error: ExecutionError) -> Failure {
        match error {
            ExecutionError::NoSuchKey(key) if self.names.has(&key) => {
                Failure::MissingKey(key.to_string())
            }
            ExecutionError::NoSuchKey(_) => Failure::MissingOtherKey,
            ExecutionError::NoSuchOverload(it) => self.other_type(it.argument_types()),
            ExecutionError::UnexpectedType { .. }
            | ExecutionError::UnsupportedBinaryOperator(..)
            | ExecutionError::UnsupportedIndex(..)
            | ExecutionError::UnsupportedKeyType(_)
            | ExecutionError::ValuesNotComparable(..) => self.other_type(&[]),
            ExecutionError::FunctionError { function, message } if function == TOLD => {
                Failure::Told(message)
            }
            _ => Failure::Other,
        }
    }

    fn other_type(&self, types: &[String]) -> Failure {
        let mut details = String::new();
        if !types.is_empty() {
            details = format!(" ({})", types.join(" and "));
        }
        let paths = self.paths().into_iter().filter(|it| !it.is_empty());
        let paths = Vec::from_iter(paths.map(|it| format!("`{}`", it.join("."))));
        if !paths.is_empty() {
            details += &format!("; it reads {}", paths.join(", "));
        }
        Failure::OtherType(details)
    }

    /// The places in the arguments that it can read, each with all below it. `[]` is all of them.
    pub(crate) fn paths(&self) -> Vec<Vec<String>> {
        self.reads.as_ref().map(Reads::paths).unwrap_or_default()
    }
}
