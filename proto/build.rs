//! Compiles the schemas with protox, so that building needs no `protoc`.

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=schema");
    let mesh = protox::compile(["mesh.proto"], ["schema"])?;
    tonic_prost_build::configure().build_transport(false).bytes(".").compile_fds(mesh)?;

    let v03 = protox::compile(["a2a_v03.proto"], ["schema"])?;
    pbjson_build::Builder::new()
        .register_descriptors(&v03.encode_to_vec())?
        .ignore_unknown_fields()
        .build(&[".a2a.v1"])?;
    tonic_prost_build::configure()
        .build_client(false)
        .build_server(false)
        .compile_well_known_types(true)
        .extern_path(".google.protobuf", "::pbjson_types")
        .compile_fds(v03)?;
    Ok(())
}
