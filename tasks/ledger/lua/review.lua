-- One step of the reviews that are due. args: lift (the token of a hold to end first)
if args.lift then call('ZREM', HOLDS, args.lift) end
local more = review()
if more then announce_work() end
return reply({more = more})
