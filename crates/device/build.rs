//! Generates, from the system's headers, the bindings that `ibverbs-sys` lacks.

use std::path::Path;

fn generate(file: &str, header: &str, choose: fn(bindgen::Builder) -> bindgen::Builder) {
    let builder = bindgen::builder().header_contents("wrapper.h", &format!("#include <{header}>"));
    let bindings = choose(builder).derive_default(true).prepend_enum_name(false).layout_tests(false).generate();
    let bindings = bindings.unwrap_or_else(|error| panic!("{error}\ninstall libibverbs-dev and librdmacm-dev"));
    let folder = std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    bindings.write_to_file(Path::new(&folder).join(file)).expect("the build folder is writable");
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    generate("extended.rs", "infiniband/verbs.h", |builder| {
        builder.allowlist_type("verbs_context|ibv_odp_general_caps")
    });
    generate("mlx5dv.rs", "infiniband/mlx5dv.h", |builder| {
        let types = "mlx5dv_(obj|obj_type|qp_init_attr|qp_init_attr_mask|qp_create_flags)";
        builder.allowlist_type(types).blocklist_type("ibv_.*")
    });
    generate("rdma_cm.rs", "rdma/rdma_cma.h", |builder| {
        builder
            .allowlist_function("rdma_.*")
            .allowlist_var("RDMA_OPTION_.*")
            .blocklist_type("ibv_context|ibv_qp_attr|ibv_ah_attr")
    });
    println!("cargo::rustc-link-lib=rdmacm");
}
