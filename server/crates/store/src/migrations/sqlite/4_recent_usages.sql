UPDATE log_start SET counts = (SELECT json_group_array(json_object(
    'capabilityId', capability_id, 'grantIndex', grant_index,
    'invocationCount', invocations, 'updatedAt', updated_at)) FROM recent_usages);
DROP TABLE recent_usages;
