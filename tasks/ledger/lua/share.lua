-- Sets an owner's weight, and its cap on points in progress. args: owner, weight, cap
local share = load_share(args.owner)
share.weight, share.cap, share.changed = args.weight, args.cap, true
announce_work()
return reply({})
