//! CEL conditions over one object, and values from parameters, safe to run inside the operator.

mod meter;
#[cfg(test)]
mod tests;
mod value;

pub(crate) use self::value::ValueExpression;

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, LazyLock},
    thread,
};

use cel::{Context, Env, ExecutionError, IdedExpr, Value};
use serde_json::Value as Json;

use self::meter::{Meter, Read, Variables};
use crate::problems::printable;

const MAX_BYTES: usize = 4096;
const MAX_DEPTH: u16 = 32;

/// Address space, of which little is touched. It holds the deepest expression in a debug build.
const STACK_BYTES: usize = 32 << 20;

const OBJECT: Variables = Variables {
    names: &["self"],
    hint: "the object is `self`",
};

static ENVIRONMENT: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(Env::stdlib().with_optional_support(true)));

/// A compiled CEL condition over the variable `self`.
#[derive(Clone)]
pub struct Expression {
    source: Arc<str>,
    tree: Arc<IdedExpr>,
}

/// Why an expression has no result. It never holds a value of the object.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ExpressionError {
    /// The source is no acceptable CEL.
    #[error("invalid CEL: {0}")]
    Invalid(String),
    /// The object lacks a field, as it does before its controller has written a status.
    #[error("the object has no field {0}")]
    MissingField(String),
    /// The expression takes too much time or memory on this object.
    #[error("the expression costs more than the limit allows")]
    TooCostly,
    /// The expression cannot be evaluated on this object.
    #[error("{0}")]
    Failed(String),
}

impl Expression {
    /// Compiles `source`, which may be up to 4096 bytes long and 32 levels deep.
    pub fn compile(source: &str) -> Result<Self, ExpressionError> {
        Self::compile_within(source, MAX_BYTES)
    }

    pub(crate) fn compile_within(source: &str, longest: usize) -> Result<Self, ExpressionError> {
        Self::compile_over(source, longest, &OBJECT).map(|(expression, _)| expression)
    }

    fn compile_over(
        source: &str,
        longest: usize,
        variables: &Variables,
    ) -> Result<(Self, Vec<Read>), ExpressionError> {
        let longest = longest.min(MAX_BYTES);
        if source.len() > longest {
            let cause = format!("longer than the limit expression-bytes={longest}");
            return Err(ExpressionError::Invalid(cause));
        }
        let (tree, reads) = isolated(|| {
            let parser = ENVIRONMENT.parser().max_recursion_depth(MAX_DEPTH);
            let mut tree = parser.parse(source).map_err(|errors| {
                let first = errors.errors.first();
                let cause = first.map(|e| format!("{} at {}:{}", e.msg, e.pos.0, e.pos.1));
                ExpressionError::Invalid(printable(&cause.unwrap_or_default()))
            })?;
            let reads =
                meter::instrument(&mut tree, variables).map_err(ExpressionError::Invalid)?;
            Ok((tree, reads))
        })?;
        let (source, tree) = (source.into(), Arc::new(tree));
        Ok((Self { source, tree }, reads))
    }

    /// Whether the condition holds for `this`. It blocks for about a second at most.
    pub fn evaluate(&self, this: &Json) -> Result<bool, ExpressionError> {
        isolated(|| {
            let mut context = Context::with_env(ENVIRONMENT.clone());
            context.add_variable_from_value("self", to_cel(this));
            let meter = Meter::install(&mut context)?;
            match context.resolve(&self.tree) {
                _ if meter.is_exhausted() => Err(ExpressionError::TooCostly),
                Ok(Value::Bool(result)) => Ok(result),
                Ok(_) => Err(failed("the result is not true or false")),
                Err(error) => Err(self.describe(&error)),
            }
        })
    }

    /// The library's own messages quote operands, which may come from a Secret.
    fn describe(&self, error: &ExecutionError) -> ExpressionError {
        match error {
            ExecutionError::NoSuchKey(key) if self.source.contains(key.as_str()) => {
                ExpressionError::MissingField(printable(key))
            }
            ExecutionError::NoSuchKey(_) => {
                ExpressionError::MissingField("of the computed name".to_owned())
            }
            ExecutionError::NoSuchOverload(types) => failed(types),
            ExecutionError::UndeclaredReference(name) => failed(format!("{name} is not defined")),
            ExecutionError::FunctionError { function, .. } => {
                failed(format!("{function} cannot take this argument"))
            }
            ExecutionError::IndexOutOfBounds(_) => failed("an index is out of bounds"),
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
                failed("division by zero")
            }
            ExecutionError::Overflow(..) => failed("a number overflows"),
            _ => failed("an operand has the wrong type"),
        }
    }
}

fn failed(cause: impl ToString) -> ExpressionError {
    ExpressionError::Failed(cause.to_string())
}

/// Runs `work` on a thread of its own: the library recurses with large frames, and the caller's
/// stack may be a small one. A panic in it becomes an error.
fn isolated<T: Send>(
    work: impl FnOnce() -> Result<T, ExpressionError> + Send,
) -> Result<T, ExpressionError> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        let worker = builder.spawn_scoped(scope, work).map_err(failed)?;
        let crashed = |_| Err(failed("the CEL library crashed on this expression"));
        worker.join().unwrap_or_else(crashed)
    })
}

/// Unlike the library's conversion, makes every whole number an `int`, as Kubernetes does.
fn to_cel(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(*value),
        Json::Number(number) => match number.as_i64() {
            Some(value) => Value::Int(value),
            None => Value::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::List(Arc::new(items.iter().map(to_cel).collect())),
        Json::Object(map) => {
            let entries = map.iter().map(|(key, value)| (key.clone(), to_cel(value)));
            entries.collect::<HashMap<_, _>>().into()
        }
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Expression").field(&self.source).finish()
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}
