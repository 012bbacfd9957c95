//! Goes on training a saved step from Rust, with no crates and no glue. It takes the arguments of
//! resume.c, which describes them.
//!
//!     rustc --edition 2021 -O examples/resume.rs -L build/release -l cotan

use std::ffi::{c_char, c_int, c_void, CStr, CString};
use std::process::ExitCode;
use std::ptr::null_mut;

type Handle = *mut c_void;

const INPUTS: c_int = 0;
const OUTPUTS: c_int = 1;

#[repr(C)]
struct Entry {
    name: *const c_char,
    dtype: c_int,
    rank: c_int,
    shape: *const i64,
}

extern "C" {
    fn ct_error() -> *const c_char;
    fn ct_release(tensor: Handle);
    fn ct_item(tensor: Handle) -> f64;
    fn ct_size(tensor: Handle, dim: c_int) -> i64;
    fn ct_select(tensor: Handle, dim: i64, index: i64) -> Handle;
    fn ct_file_open(path: *const c_char) -> Handle;
    fn ct_file_read(file: Handle, name: *const c_char) -> Handle;
    fn ct_file_close(file: Handle);
    fn ct_program_load(path: *const c_char) -> Handle;
    fn ct_program_count(program: Handle, list: c_int) -> c_int;
    fn ct_program_entry_at(program: Handle, list: c_int, index: c_int) -> *const Entry;
    fn ct_program_run(
        program: Handle,
        inputs: *const Handle,
        input_count: c_int,
        outputs: *mut Handle,
        output_count: c_int,
    ) -> c_int;
    fn ct_program_save(program: Handle, path: *const c_char) -> c_int;
    fn ct_program_free(program: Handle);
}

/// Something of the library's, and the function that ends it.
struct Owned(Handle, unsafe extern "C" fn(Handle));

impl Drop for Owned {
    fn drop(&mut self) {
        unsafe { self.1(self.0) }
    }
}

fn check(works: bool) -> Result<(), String> {
    match works {
        true => Ok(()),
        false => Err(unsafe { CStr::from_ptr(ct_error()) }
            .to_string_lossy()
            .into_owned()),
    }
}

fn owned(handle: Handle, end: unsafe extern "C" fn(Handle)) -> Result<Owned, String> {
    check(!handle.is_null()).map(|()| Owned(handle, end))
}

fn run_step(step: &Owned, batches: &[Owned], number: i64) -> Result<f64, String> {
    let inputs = batches
        .iter()
        .map(|all| unsafe {
            owned(
                ct_select(all.0, 0, number % ct_size(all.0, 0).max(1)),
                ct_release,
            )
        })
        .collect::<Result<Vec<_>, _>>()?;
    let given: Vec<Handle> = inputs.iter().map(|input| input.0).collect();
    let count = unsafe { ct_program_count(step.0, OUTPUTS) };
    let mut made = vec![null_mut(); count as usize];
    let status = unsafe {
        ct_program_run(
            step.0,
            given.as_ptr(),
            given.len() as c_int,
            made.as_mut_ptr(),
            count,
        )
    };
    check(status == 0)?;
    let outputs: Vec<Owned> = made
        .into_iter()
        .map(|output| Owned(output, ct_release))
        .collect();
    let loss = outputs.first().ok_or("the step has no output")?;
    Ok(unsafe { ct_item(loss.0) })
}

fn resume(args: &[String]) -> Result<(), String> {
    let count = args.get(2).and_then(|text| text.parse::<i64>().ok());
    let count = count
        .filter(|_| args.len() <= 4)
        .ok_or("usage: resume STEP DATA COUNT [SAVED]")?;
    let path = |at: usize| CString::new(args[at].as_str()).map_err(|error| error.to_string());
    let step = owned(
        unsafe { ct_program_load(path(0)?.as_ptr()) },
        ct_program_free,
    )?;
    let data = owned(unsafe { ct_file_open(path(1)?.as_ptr()) }, ct_file_close)?;
    let batches = (0..unsafe { ct_program_count(step.0, INPUTS) })
        .map(|i| unsafe { ct_file_read(data.0, (*ct_program_entry_at(step.0, INPUTS, i)).name) })
        .map(|tensor| owned(tensor, ct_release))
        .collect::<Result<Vec<_>, _>>()?;
    for number in 0..count {
        println!("{}", run_step(&step, &batches, number)?);
    }
    check(args.len() < 4 || unsafe { ct_program_save(step.0, path(3)?.as_ptr()) } == 0)
}

fn main() -> ExitCode {
    match resume(&std::env::args().skip(1).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("resume: {message}");
            ExitCode::FAILURE
        }
    }
}
