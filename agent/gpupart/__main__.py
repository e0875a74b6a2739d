from gpupart.cli import main

main(prog_name="gpupart")
