import sys

from sb3_maxent.cli.main import main

sys.exit(main())
