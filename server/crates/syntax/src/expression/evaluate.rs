//! A compiled expression, and its result for one call.

use std::sync::{Arc, LazyLock};

use cel::common::types::CelString;
use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions, Value};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::cost;
use super::failure::{Failure, TOLD};
use super::operators::{self, Regex};
use super::values::{self, CALLER_FIELDS, Names, Reads};
use chio_types::caller::CallerFacts;

pub(super) static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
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
pub struct Expression {
    /// As written, on one line.
    pub text: String,
    pub(super) tree: IdedExpr,
    /// The variables `@regex0`, `@regex1` and so on.
    pub(super) regexes: Vec<Regex>,
    pub(super) reads: Option<Reads>,
    pub(super) names: Names,
    pub(super) reads_caller: CallerReads,
    /// Even small arguments can then take it to its limit.
    pub has_nested_loops: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CallerReads {
    #[default]
    Nothing,
    /// Only as in `caller.groups`, which fails where that field is absent.
    Fields,
    Otherwise,
}

/// The variables of an expression.
pub struct Variables<'a> {
    pub args: &'a RawValue,
    pub tool: &'a str,
    pub server: &'a str,
    pub caller: &'a CallerFacts,
}

impl Expression {
    pub fn holds(&self, variables: &Variables<'_>) -> Result<bool, Failure> {
        self.holds_for(variables, &CALLER_FIELDS)
    }

    /// Whether its result is the same for any name, groups and roles of the caller. To read an absent
    /// field fails, and `||` and `&&` drop a failure only if their other side decides alone.
    pub fn is_decided_by_the_principal(&self, variables: &Variables<'_>) -> bool {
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
    pub fn paths(&self) -> Vec<Vec<String>> {
        self.reads.as_ref().map(Reads::paths).unwrap_or_default()
    }
}
