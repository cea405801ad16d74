//! Compiles the schemas with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=schema");
    let mesh = protox::compile(["mesh.proto"], ["schema"])?;
    tonic_prost_build::configure().build_transport(false).bytes(".").compile_fds(mesh)?;
    Ok(())
}
