from qe_ray.cli import main

raise SystemExit(main())
