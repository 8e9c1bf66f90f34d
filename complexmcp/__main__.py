from complexmcp.cli import main

main()
