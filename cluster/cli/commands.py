"""The table of commands. A command's module is imported only when it runs."""

from cyclopts import App, Group, Parameter

from cluster.cli.environment import from_environment

COMMANDS = {
    "Run": {
        "dev": ("serve:dev", "Run one node on an embedded etcd. Data survives restarts."),
        "node": ("serve:node", "Run a node of a cluster."),
    },
}


def version() -> str:
    from importlib.metadata import version

    return version("jobcluster")


def build() -> App:
    app = App(
        name="jobcluster",
        help="A durable job queue and workflow runner. Equal nodes share jobs through etcd.",
        help_format="plaintext",
        help_epilogue=(
            "Options have variables. For a node or a connection, --lease-ttl is JOBCLUSTER_LEASE_TTL.\n"
            "A command's own carry its name: enqueue --queue is JOBCLUSTER_ENQUEUE_QUEUE."
        ),
        version=version,
        config=from_environment,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
    )
    for section, (title, commands) in enumerate(COMMANDS.items()):
        group = Group(title, sort_key=section)
        for place, (name, (target, summary)) in enumerate(commands.items()):
            app.command(f"cluster.cli.{target}", name=name, help=summary, group=group, sort_key=place)
    app["--help"].group = app["--version"].group = Group("About", sort_key=len(COMMANDS))
    return app
