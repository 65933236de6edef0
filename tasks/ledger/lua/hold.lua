-- Keeps all blocked points blocked, until it is lifted or has not been renewed in time. args: token, seconds
call('ZADD', HOLDS, now + args.seconds, args.token)
return reply({})
