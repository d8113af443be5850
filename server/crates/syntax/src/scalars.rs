//! For a reader of JSON or YAML that needs no value of a boolean or a number.

/// Implements a `Visitor`'s methods for booleans and numbers with one expression.
#[macro_export]
macro_rules! visit_scalars {
    (|$visitor:pat_param| $value:expr) => {
        $crate::visit_scalars!(|$visitor| $value, visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);
    };
    (|$visitor:pat_param| $value:expr, $($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, _: $type) -> Result<Self::Value, E> {
            let $visitor = self;
            Ok($value)
        })*
    };
}
