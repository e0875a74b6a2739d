from gpupart.cli import main

main()
