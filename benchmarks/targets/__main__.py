from benchmarks.targets.cli import main

raise SystemExit(main())
