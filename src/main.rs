#[global_allocator]
static ALLOCATOR: device::host::heap::ExplainingAllocator = device::host::heap::ExplainingAllocator;

fn main() -> std::process::ExitCode {
    rdmabench::main()
}
