import sys

from tf2torch.cli import main

sys.exit(main())
