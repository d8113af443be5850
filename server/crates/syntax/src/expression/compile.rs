//! Parses an expression, refuses what could only fail, and rewrites it to use `operators`.

use std::collections::HashSet;
use std::sync::Arc;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators as standard};

use super::evaluate::{CallerReads, ENV, Expression};
use super::operators::{self, HAS_KEYS, LOOPED_OVER, MATCHES, NO_MAP, READ, Regex, SPLIT};
use super::values::{CALLER_FIELDS, Names, Reads};
use crate::list::MAX_REGEXES;
use crate::regexes::Pattern;
use crate::typos::check_visible;

const MAX_BYTES: usize = 16 << 10;
/// Each level takes stack when the expression runs.
const MAX_DEPTH: u16 = 24;
/// The generated parser takes far more stack than a worker thread has.
const PARSER_STACK_BYTES: usize = 64 << 20;

const VARIABLES: [&str; 4] = ["args", "tool", "server", "caller"];
const TYPES: [&str; 8] = [
    "bool",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "string",
    "uint",
];
/// Those whose cost grows no faster than their operands.
const FUNCTIONS: [&str; 19] = [
    "bool",
    "contains",
    "double",
    "dyn",
    "endsWith",
    "hasValue",
    "int",
    "lowerAscii",
    "matches",
    "orValue",
    "size",
    "split",
    "startsWith",
    "string",
    "substring",
    "trim",
    "type",
    "uint",
    "upperAscii",
];

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("an expression may hold at most {MAX_BYTES} bytes"));
        }
        let mut tree =
            parse(&text).map_err(|problem| check_visible(&text).err().unwrap_or(problem))?;
        if is_no_condition(&tree.expr) {
            return Err(
                "the expression must give true or false, as `args.amount <= 100` does".to_owned(),
            );
        }
        // A loop may come before the place that shows its operand to be a map.
        let mut first_pass = Compiler::default();
        first_pass.rewrite(&mut tree.clone())?;
        let mut found = Compiler {
            maps: first_pass.maps,
            ..Compiler::default()
        };
        found.rewrite(&mut tree)?;
        Ok(Self {
            text: Vec::from_iter(text.lines().map(str::trim)).join(" "),
            tree,
            regexes: found.regexes,
            reads: found.reads,
            names: found.names,
            reads_caller: found.reads_caller,
            has_nested_loops: found.has_nested_loops,
        })
    }
}

fn parse(text: &str) -> Result<IdedExpr, String> {
    let parse = || {
        let parsed = ENV.parser().max_recursion_depth(MAX_DEPTH).parse(text);
        parsed.map_err(|all| {
            let first = all.errors.first().map(|it| (it.pos, it.msg.as_str()));
            let ((line, column), problem) = first.unwrap_or_default();
            // The rest lists every token of the grammar.
            let problem = problem.split(" expecting {").next().unwrap_or_default();
            format!("invalid CEL, at line {line} and column {column} of the expression: {problem}")
        })
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
        let thread = thread
            .spawn_scoped(scope, parse)
            .map_err(|error| error.to_string())?;
        thread.join().map_err(|_| "invalid CEL".to_owned())?
    })
}

fn is_no_condition(expr: &Expr) -> bool {
    match expr {
        Expr::Literal(literal) => !matches!(literal, LiteralValue::Boolean(_)),
        Expr::Call(call) => operators::is_arithmetic(&call.func_name),
        Expr::Ident(_) | Expr::List(_) | Expr::Map(_) => true,
        _ => false,
    }
}

#[derive(Default)]
struct Compiler {
    regexes: Vec<Regex>,
    reads: Option<Reads>,
    names: Names,
    reads_caller: CallerReads,
    has_nested_loops: bool,
    /// The values that the expression takes for maps: it looks up a key in them, or asks for their type.
    maps: HashSet<(String, Vec<String>)>,
    /// The variables of the loops around the node at hand.
    loop_variables: Vec<String>,
}

impl Compiler {
    fn rewrite(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        if let Some((variable, path)) = path_of(&node.expr) {
            let tests_presence = matches!(&node.expr, Expr::Select(select) if select.test);
            self.note_read(variable, &path, !tests_presence)?;
            if variable == "caller" {
                let is_a_field =
                    matches!(&node.expr, Expr::Select(_)) && !tests_presence && path.len() == 1;
                let reads = if is_a_field {
                    CallerReads::Fields
                } else {
                    CallerReads::Otherwise
                };
                self.reads_caller = self.reads_caller.max(reads);
            }
        }
        self.rewrite_below(node)
    }

    fn note_read(&mut self, variable: &str, path: &[String], is_whole: bool) -> Result<(), String> {
        match (variable, path) {
            ("args", _) => self
                .reads
                .get_or_insert_with(Reads::presence)
                .add(path, is_whole),
            ("caller", [field, ..]) if !CALLER_FIELDS.contains(&field.as_str()) => {
                return Err(format!(
                    "`caller.{field}` is unknown: a caller has {}",
                    CALLER_FIELDS.join(", ")
                ));
            }
            _ => {}
        }
        Ok(())
    }

    fn note_map(&mut self, expr: &Expr) {
        self.maps
            .extend(path_of(expr).map(|(variable, path)| (variable.to_owned(), path)));
    }

    fn is_known_as_a_map(&self, expr: &Expr) -> bool {
        matches!(expr, Expr::Map(_))
            || path_of(expr).is_some_and(|(variable, path)| {
                VARIABLES.contains(&variable) && path.is_empty()
                    || self.maps.contains(&(variable.to_owned(), path))
            })
    }

    /// The operand of a step in a path is not read as a whole, so it is not noted.
    fn rewrite_step(&mut self, operand: &mut IdedExpr, is_in_a_path: bool) -> Result<(), String> {
        self.note_map(&operand.expr);
        match is_in_a_path {
            true => self.rewrite_below(operand),
            false => self.rewrite(operand),
        }
    }

    fn rewrite_below(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        let is_a_path = path_of(&node.expr).is_some();
        match &mut node.expr {
            Expr::Ident(name) => return self.check_variable(name),
            Expr::Literal(LiteralValue::String(text)) => self.names.add(text.inner()),
            Expr::Literal(_) => {}
            Expr::Select(select) => {
                self.names.add(&select.field);
                self.rewrite_step(&mut select.operand, is_a_path)?;
                if select.test {
                    wrap(HAS_KEYS, &mut select.operand);
                }
            }
            Expr::List(list) => list
                .elements
                .iter_mut()
                .try_for_each(|it| self.rewrite_read(it))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.rewrite_read(&mut entry.key)?;
                        self.rewrite_read(&mut entry.value)?;
                    }
                }
            }
            Expr::Comprehension(each) => {
                let may_be_a_map = self.is_known_as_a_map(&each.iter_range.expr);
                self.rewrite(&mut each.iter_range)?;
                if !may_be_a_map {
                    wrap(NO_MAP, &mut each.iter_range);
                }
                wrap(LOOPED_OVER, &mut each.iter_range);
                if VARIABLES.contains(&each.iter_var.as_str()) {
                    return Err(format!(
                        "`{}` is taken: give the loop's variable another name",
                        each.iter_var
                    ));
                }
                self.has_nested_loops |= !self.loop_variables.is_empty();
                self.loop_variables.push(each.iter_var.clone());
                self.rewrite(&mut each.loop_step)?;
                self.loop_variables.pop();
            }
            Expr::Call(call) => return self.rewrite_call(call, is_a_path),
            Expr::Struct(_) | Expr::Unspecified => {
                return Err("a rule cannot build a message".to_owned());
            }
        }
        Ok(())
    }

    fn rewrite_read(&mut self, operand: &mut IdedExpr) -> Result<(), String> {
        self.rewrite(operand)?;
        wrap(READ, operand);
        Ok(())
    }

    fn check_variable(&self, name: &str) -> Result<(), String> {
        let is_known = VARIABLES.contains(&name)
            || TYPES.contains(&name)
            || is_generated(name)
            || self.loop_variables.iter().any(|it| it == name);
        is_known.then_some(()).ok_or_else(|| {
            format!(
                "`{name}` is unknown: a rule can read {}, and a text needs quotes",
                VARIABLES.join(", ")
            )
        })
    }

    fn rewrite_call(&mut self, call: &mut CallExpr, is_a_path: bool) -> Result<(), String> {
        let name = call.func_name.clone();
        match (name.as_str(), &mut call.args[..]) {
            (standard::INDEX | standard::OPT_INDEX | standard::OPT_SELECT, [operand, key]) => {
                let is_by_name = text_of(&key.expr).is_some();
                self.rewrite_step(operand, is_a_path)?;
                self.rewrite_read(key)?;
                if name != standard::INDEX {
                    // The library copies what it finds into an optional value.
                    wrap(READ, operand);
                }
                if is_by_name {
                    wrap(HAS_KEYS, operand);
                }
            }
            // A macro's own step, such as `@result + [item]`, which the library runs in place.
            (
                _,
                [
                    IdedExpr {
                        expr: Expr::Ident(first),
                        ..
                    },
                    rest @ ..,
                ],
            ) if is_generated(first) => {
                rest.iter_mut().try_for_each(|it| self.rewrite(it))?;
            }
            (
                standard::CONDITIONAL
                | standard::LOGICAL_AND
                | standard::LOGICAL_OR
                | standard::LOGICAL_NOT
                | standard::NEGATE,
                operands,
            ) => {
                operands.iter_mut().try_for_each(|it| self.rewrite(it))?;
            }
            (_, operands) if let Some(stand_in) = operators::stand_in(&name) => {
                // Any value can be asked whether it is null.
                let is_null = |it: &IdedExpr| matches!(it.expr, Expr::Literal(LiteralValue::Null));
                if !(matches!(&*name, standard::EQUALS | standard::NOT_EQUALS)
                    && operands.iter().any(is_null))
                {
                    call.func_name = stand_in;
                }
                operands.iter_mut().try_for_each(|it| self.rewrite(it))?;
            }
            ("matches", _) => self.rewrite_matches(call)?,
            (_, operands) if FUNCTIONS.contains(&&*name) => {
                if let ("type", [operand]) = (&*name, &*operands) {
                    self.note_map(&operand.expr);
                }
                let target = call.target.as_deref_mut();
                operands
                    .iter_mut()
                    .chain(target)
                    .try_for_each(|it| self.rewrite_read(it))?;
                if let ("split", Some(text)) = (&*name, &mut call.target) {
                    wrap(SPLIT, text);
                }
            }
            _ => {
                let known = FUNCTIONS.join(", ");
                return Err(format!(
                    "a rule has no function `{name}` with these operands; it has has, all, exists, exists_one, filter, map, {known}"
                ));
            }
        }
        Ok(())
    }

    /// The library would compile the pattern at each call, and would take one from the caller.
    fn rewrite_matches(&mut self, call: &mut CallExpr) -> Result<(), String> {
        call.args.splice(..0, call.target.take().map(|it| *it));
        let problem = "`matches` takes a text, and a regex in quotes";
        let [text, pattern] = &mut call.args[..] else {
            return Err(problem.to_owned());
        };
        if self.regexes.len() == MAX_REGEXES {
            return Err(format!(
                "an expression may hold at most {MAX_REGEXES} regexes"
            ));
        }
        let regex = Pattern::compile(text_of(&pattern.expr).ok_or(problem)?.to_owned())?;
        pattern.expr = Expr::Ident(Regex::variable(self.regexes.len()));
        self.regexes.push(Regex(Arc::new(regex)));
        call.func_name = MATCHES.to_owned();
        self.rewrite(text)
    }
}

/// No name that an author can write begins so.
fn is_generated(name: &str) -> bool {
    name.starts_with('@')
}

fn text_of(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

/// The variable and the keys of a chain such as `args.options["force"]`.
fn path_of(expr: &Expr) -> Option<(&str, Vec<String>)> {
    let (operand, key) = match expr {
        Expr::Ident(name) => return Some((name, Vec::new())),
        Expr::Select(select) => (&*select.operand, select.field.as_str()),
        Expr::Call(call) => match (call.func_name.as_str(), &call.args[..]) {
            (standard::INDEX | standard::OPT_INDEX | standard::OPT_SELECT, [operand, key]) => {
                (operand, text_of(&key.expr)?)
            }
            _ => return None,
        },
        _ => return None,
    };
    let (variable, mut path) = path_of(&operand.expr)?;
    path.push(key.to_owned());
    Some((variable, path))
}

fn wrap(function: &str, node: &mut IdedExpr) {
    let operand = std::mem::take(node);
    node.expr = Expr::Call(CallExpr {
        func_name: function.to_owned(),
        target: None,
        args: vec![operand],
    });
}
