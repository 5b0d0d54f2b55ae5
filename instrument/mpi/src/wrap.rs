//! Macros that turn a row of `functions` into a wrapper for each language.

macro_rules! word {
    ($argument:ident) => {
        Word
    };
}

/// Calls the next library's function of this name, if there is one.
macro_rules! next {
    ($name:expr, ($($argument:ident)*) -> $result:ty) => {{
        static NEXT: Symbol = Symbol::new(concat!($name, "\0"));
        // SAFETY: every argument of these functions is an integer or a pointer, and so fills one word.
        let next = unsafe { NEXT.get::<extern "C-unwind" fn($(word!($argument)),*) -> $result>() };
        next.map(|next| next($($argument),*))
    }};
}

macro_rules! c_function {
    ($name:ident ($($argument:ident)*) $bytes:expr) => {
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $name($($argument: Word),*) -> c_int {
            let call = || next!(stringify!($name), ($($argument)*) -> c_int).unwrap_or(NO_SUCH_FUNCTION);
            TIMER.time(call, || $bytes(Binding::C))
        }
    };
}

/// Wraps MPI 4's large-count variant, `NAME_c`. mpi4py uses it if any library exports it, so with an older
/// MPI the wrapper falls back on the plain function.
macro_rules! large_count_function {
    ($name:ident $arguments:tt [] $bytes:expr) => {};
    ($name:ident ($($argument:ident)*) [$($count:ident)+] $bytes:expr) => {
        #[unsafe(export_name = concat!(stringify!($name), "_c"))]
        extern "C-unwind" fn large_count($($argument: Word),*) -> c_int {
            let fits = $(c_int::try_from($count as i64).is_ok())&&+;
            let small = || fits.then(|| next!(stringify!($name), ($($argument)*) -> c_int)).flatten();
            let large = || next!(concat!(stringify!($name), "_c"), ($($argument)*) -> c_int);
            TIMER.time(|| large().or_else(small).unwrap_or(NO_SUCH_FUNCTION), || $bytes(Binding::LargeCount))
        }
    };
}

/// Wraps the Fortran variants: for `mpif.h` and `use mpi`, and for `use mpi_f08` without and with array
/// descriptors. The hidden lengths of strings follow the status argument.
macro_rules! fortran_functions {
    ($name:ident $arguments:tt $lengths:tt $bytes:expr) => {
        fortran_functions!(@one $name "_" $arguments $lengths $bytes);
        fortran_functions!(@one $name "_f08_" $arguments $lengths $bytes);
        fortran_functions!(@one $name "_f08ts_" $arguments $lengths $bytes);
    };
    (@one $name:ident $suffix:literal ($($argument:ident)*) ($($length:ident)*) $bytes:expr) => {
        const _: () = {
            #[unsafe(export_name = concat!(stringify!($name), $suffix))]
            extern "C-unwind" fn fortran($($argument: Word,)* given: Option<&mut c_int>, $($length: Word),*) {
                // The status is optional in mpi_f08.
                let mut own = 0;
                let status = given.unwrap_or(&mut own);
                let call = || {
                    let address = std::ptr::from_mut(status).expose_provenance();
                    if next!(concat!(stringify!($name), $suffix), ($($argument)* address $($length)*) -> ()).is_none() {
                        *status = NO_SUCH_FUNCTION;
                    }
                    *status
                };
                TIMER.time(call, || $bytes(Binding::Fortran));
            }
        };
    };
}

/// Defines all wrappers of each row's function. A row has the names in C and in Fortran, then the arguments.
/// `[counts]` names the count arguments, if there is a `_c` variant whose counts are plain numbers. `=>
/// closure` computes the bytes moved.
macro_rules! functions {
    ($($c:ident $fortran:ident $arguments:tt $([$($count:ident)+])? $(=> $bytes:expr)?;)*) => {$(
        const _: () = {
            static TIMER: Timer = Timer::new(concat!(stringify!($c), "\0"));
            c_function!($c $arguments bytes!($($bytes)?));
            large_count_function!($c $arguments [$($($count)+)?] bytes!($($bytes)?));
            fortran_functions!($fortran $arguments () bytes!($($bytes)?));
        };
    )*};
}

macro_rules! bytes {
    () => {
        bytes!(|_| None)
    };
    ($bytes:expr) => {
        |binding| Option::and_then(Some::<Binding>(binding), $bytes)
    };
}

/// Does the same as `functions!`, for functions whose arguments differ between C and Fortran.
macro_rules! irregular_functions {
    ($($c:ident $c_arguments:tt $fortran:ident $fortran_arguments:tt $lengths:tt;)*) => {$(
        const _: () = {
            static TIMER: Timer = Timer::new(concat!(stringify!($c), "\0"));
            c_function!($c $c_arguments bytes!());
            fortran_functions!($fortran $fortran_arguments $lengths bytes!());
        };
    )*};
}
