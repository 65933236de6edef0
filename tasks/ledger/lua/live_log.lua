-- Replaces the visible end of a running point's output. args: token. ARGV[3]: offset, size and text.
if call('EXISTS', P .. 'lease:' .. args.token) == 1 then call('SET', P .. 'lease:' .. args.token .. ':log', ARGV[3]) end
return reply({})
