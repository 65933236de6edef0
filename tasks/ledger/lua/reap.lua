-- Recovers lost work when no worker is left to do it. args: lease_seconds
return reply({more = reap(args.lease_seconds)})
